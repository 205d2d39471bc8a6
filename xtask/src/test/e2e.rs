//! Runs the end-to-end tests on this machine and in the lab.

use std::{num::NonZeroUsize, path::PathBuf, sync::Mutex, thread};

use anyhow::Result;

use super::{
    progress::Progress,
    tally::{Check, Tally},
};
use crate::{
    lab::{Boot, Lab, Version},
    process::{Run, as_root, command},
    workspace,
};

/// The lab's boots, and the areas that each runs. No areas: all of them.
const BOOTS: [(Boot, &[&str]); 3] = [
    (Boot { kernel: Version::V6_1, ..Boot::DEFAULT }, &[]),
    (Boot { kernel: Version::V6_12, ..Boot::DEFAULT }, &["counting::", "surfaces::"]),
    (Boot { kernel: Version::V6_12, no_bpf_lsm: true, ..Boot::DEFAULT }, &["surfaces::"]),
];

/// A test that has run natively runs again in the lab only if it is in one of these, whose results
/// depend on the kernel. Emulating all the others too would not fit in CI's half hour.
const ON_EVERY_KERNEL: &[&str] =
    &["counting::", "surfaces::", "rules::", "targets::a_", "trace::calls_"];

/// A boot takes some seconds, and a VM that crashes takes its other tests with it.
const TESTS_PER_VM: usize = 12;
const MAX_VMS: usize = 4;

/// `$0` is the binary and the arguments are tests. LSM hooks take seconds to attach here, so only
/// the tests that ask for them get them.
const IN_THE_LAB: &str = r#"
    export OBSERVATORY_SURFACES=syscall,io_uring,kvm_exit
    for test; do timeout --kill-after 10 900 "$0" --exact "$test"; done"#;

pub struct Suite {
    binary: PathBuf,
    filter: String,
    tests: Vec<String>,
}

impl Suite {
    /// The tests whose names contain `filter`.
    pub fn build(filter: &str) -> Result<Self> {
        let binary = workspace::build(&["test", "--workspace", "--no-run"], "e2e")?;
        let list = command(&binary).args(["--list", filter]).text()?;
        let tests = list.lines().filter_map(|line| line.strip_suffix(": test"));
        Ok(Self { tests: tests.map(str::to_owned).collect(), filter: filter.to_owned(), binary })
    }

    pub fn run_here(&self) -> Result<Vec<Check>> {
        let mut progress = Progress::new("native");
        progress.follow(as_root(&self.binary).arg(&self.filter).current_dir(workspace::root()))?;
        Ok(progress.finish(&self.tests))
    }

    /// Deals the tests out to VMs, and runs one VM on each processor.
    pub fn run_in_lab(&self, so_far: &Tally) -> Result<Vec<Check>> {
        let labs = BOOTS.iter().map(|&(boot, _)| Lab::prepare(boot)).collect::<Result<Vec<_>>>()?;
        let mut batches = Vec::new();
        for (lab, (_, areas)) in labs.iter().zip(BOOTS) {
            batches.extend(self.deal(areas, so_far).into_iter().map(|tests| (lab, tests)));
        }
        let queue = Mutex::new(batches.into_iter());
        let next = || queue.lock().ok()?.next();
        let work = || {
            let batches = std::iter::from_fn(next);
            batches.flat_map(|(lab, tests)| self.run_batch(lab, &tests)).collect::<Vec<_>>()
        };
        let vms = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_VMS);
        thread::scope(|scope| {
            let workers: Vec<_> = (0..vms).map(|_| scope.spawn(work)).collect();
            Ok(workers.into_iter().flat_map(|it| it.join().expect("a worker panicked")).collect())
        })
    }

    /// In turn, as cards are, since slow tests stand next to each other.
    fn deal(&self, areas: &[&str], so_far: &Tally) -> Vec<Vec<String>> {
        let is_in = |areas: &[&str], test: &str| areas.iter().any(|area| test.starts_with(area));
        let wanted = |test: &&String| match areas {
            [] => !so_far.has_run(test) || is_in(ON_EVERY_KERNEL, test),
            areas => is_in(areas, test),
        };
        let tests: Vec<_> = self.tests.iter().filter(wanted).cloned().collect();
        let hands = tests.len().div_ceil(TESTS_PER_VM);
        (0..hands).map(|hand| tests.iter().skip(hand).step_by(hands).cloned().collect()).collect()
    }

    fn run_batch(&self, lab: &Lab, tests: &[String]) -> Vec<Check> {
        let mut words = vec!["sh".into(), "-c".into(), IN_THE_LAB.into(), self.binary.clone()];
        words.extend(tests.iter().map(PathBuf::from));
        let mut progress = Progress::new(&lab.boot.to_string());
        if let Err(error) = lab.run(&words, &[], &mut progress) {
            eprintln!("{}: {error:#}", lab.boot);
        }
        progress.finish(tests)
    }
}
