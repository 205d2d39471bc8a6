//! Runs the end-to-end tests on this machine and in the lab.

use std::{num::NonZeroUsize, path::PathBuf, sync::Mutex, thread};

use anyhow::{Result, ensure};

use super::{
    progress::Progress,
    tally::{Check, Tally},
};
use crate::{
    lab::{Boot, Lab, Preempt, Version},
    process::{Run, as_root, command},
    workspace,
};

/// Builds every test. Each stage selects the whole workspace too, so that cargo turns on the same
/// features and compiles nothing again.
pub const CARGO_TEST: [&str; 4] = ["test", "--locked", "--workspace", "--profile=ci"];

const COUNTING: &str = "counting::";
const SURFACES: &str = "surfaces::";

/// One way to boot the lab, and what runs there.
struct Plan {
    boot: Boot,
    /// The starts of the tests' names.
    areas: &'static [&'static str],
    /// Whether it also takes every test that has not run yet.
    takes_the_rest: bool,
}

/// A test that has run natively runs again only if its result depends on the kernel. Emulation is
/// most of CI's time, so only the two preempting kernels repeat whole areas.
const PLANS: [Plan; 4] = [
    Plan {
        boot: Boot { kernel: Version::V6_1, ..Boot::DEFAULT },
        areas: &["rules::a_guest_", "targets::a_", "trace::calls_"],
        takes_the_rest: true,
    },
    Plan {
        boot: Boot { kernel: Version::Newest, cpus: 2, bystander: true, ..Boot::DEFAULT },
        areas: &[COUNTING, SURFACES],
        takes_the_rest: false,
    },
    Plan {
        boot: Boot { kernel: Version::V6_1, preempt: Some(Preempt::Full), ..Boot::DEFAULT },
        areas: &[COUNTING, SURFACES],
        takes_the_rest: false,
    },
    Plan {
        boot: Boot { kernel: Version::V6_12, no_bpf_lsm: true, ..Boot::DEFAULT },
        areas: &[
            "counting::refusals::each_action_",
            "counting::stress::a_random_tree_is_counted_",
            "counting::preemption::a_kernel_",
            "surfaces::every_surface_",
            "surfaces::hooks_",
            "surfaces::paths_",
        ],
        takes_the_rest: false,
    },
];

/// A boot takes some seconds, and a VM that crashes takes its other tests with it.
const TESTS_PER_VM: usize = 20;
const MAX_VMS: usize = 4;

/// It boots a nested VM ten times. It starts first, in a VM of its own, so that the other tests run
/// beside it and none waits behind it.
const SLOWEST: &str = "study::every_layer_goes_around_a_vmm_and_is_removed";

/// Only a hang takes this long. A VM may take as long as all of its tests together.
const SECONDS_PER_TEST: u64 = 1800;

/// `$0` is the binary, and the arguments are the time limit and the tests. LSM hooks take seconds
/// to attach here, so only the tests that ask for them get them.
const IN_THE_LAB: &str = r#"
    export OBSERVATORY_SURFACES=syscall,io_uring,kvm_exit
    seconds=$1; shift
    for test; do timeout --kill-after 10 "$seconds" "$0" --exact "$test"; done"#;

pub struct Suite {
    binary: PathBuf,
    filter: String,
    tests: Vec<String>,
}

impl Suite {
    /// The tests whose names contain `filter`.
    pub fn build(filter: &str) -> Result<Self> {
        let binary = workspace::build(&[&CARGO_TEST[..], &["--no-run"]].concat(), "e2e")?;
        let list = command(&binary).args(["--list", filter]).text()?;
        let tests = list.lines().filter_map(|line| line.strip_suffix(": test"));
        Ok(Self { tests: tests.map(str::to_owned).collect(), binary, filter: filter.to_owned() })
    }

    /// Runs every test, then the counting ones again with the collector that is safe under
    /// preemption, which this machine's kernel may never call for.
    pub fn run_here(&self) -> Result<Vec<Check>> {
        let counting = self.tests.iter().filter(|test| test.starts_with(COUNTING));
        let counting: Vec<_> = counting.cloned().collect();
        let mut checks = self.run_as_root("native", &[], &self.tests)?;
        let safe = ["OBSERVATORY_ATTACH=preempt-safe"];
        checks.extend(self.run_as_root("native preempt-safe", &safe, &counting)?);
        Ok(checks)
    }

    fn run_as_root(&self, place: &str, variables: &[&str], tests: &[String]) -> Result<Vec<Check>> {
        let mut progress = Progress::new(place);
        if !tests.is_empty() {
            // Through `env`, since sudo drops our variables.
            let mut env = as_root("env");
            // The harness takes one filter, but any number of names to skip.
            let others = self.tests.iter().filter(|test| !tests.contains(test));
            env.args(variables).arg(&self.binary).arg(&self.filter);
            env.args(others.flat_map(|test| ["--skip", test]));
            progress.follow(env.current_dir(workspace::root()))?;
        }
        Ok(progress.finish(tests))
    }

    /// Deals the tests out to VMs, and runs one VM on each processor.
    pub fn run_in_lab(&self, so_far: &Tally) -> Result<Vec<Check>> {
        // Without this, a renamed test would drop out of its plan unnoticed.
        for name in PLANS.iter().flat_map(|plan| plan.areas).chain([&SLOWEST]) {
            let exists = self.tests.iter().any(|test| test.starts_with(name));
            ensure!(exists || !self.filter.is_empty(), "a lab plan names {name}, but no test does");
        }
        let mut batches = Vec::new();
        for plan in &PLANS {
            for tests in self.deal(plan, so_far) {
                let timeout = SECONDS_PER_TEST * (tests.len() as u64 + 1);
                batches.push((Lab::prepare(Boot { timeout, ..plan.boot })?, tests));
            }
        }
        let queue = Mutex::new(batches.into_iter());
        let next = || queue.lock().ok()?.next();
        let work = || {
            let batches = std::iter::from_fn(next);
            batches.flat_map(|(lab, tests)| self.run_batch(&lab, &tests)).collect::<Vec<_>>()
        };
        let vms = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_VMS);
        thread::scope(|scope| {
            let workers: Vec<_> = (0..vms).map(|_| scope.spawn(work)).collect();
            Ok(workers.into_iter().flat_map(|it| it.join().expect("a worker panicked")).collect())
        })
    }

    /// In turn, as cards are, since slow tests stand next to each other.
    fn deal(&self, plan: &Plan, so_far: &Tally) -> Vec<Vec<String>> {
        let wanted = |test: &&String| {
            plan.areas.iter().any(|area| test.starts_with(area))
                || plan.takes_the_rest && !so_far.has_run(test)
        };
        let (slowest, tests): (Vec<_>, Vec<_>) =
            self.tests.iter().filter(wanted).cloned().partition(|test| test == SLOWEST);
        let hands = tests.len().div_ceil(TESTS_PER_VM);
        let hand = |first| tests.iter().skip(first).step_by(hands).cloned().collect();
        slowest.into_iter().map(|test| vec![test]).chain((0..hands).map(hand)).collect()
    }

    fn run_batch(&self, lab: &Lab, tests: &[String]) -> Vec<Check> {
        let mut words = vec!["sh".into(), "-c".into(), IN_THE_LAB.into(), self.binary.clone()];
        words.push(SECONDS_PER_TEST.to_string().into());
        words.extend(tests.iter().map(PathBuf::from));
        let mut progress = Progress::new(&lab.boot.to_string());
        if let Err(error) = lab.run(&words, &[], &mut progress) {
            eprintln!("{}: {error:#}", lab.boot);
        }
        progress.finish(tests)
    }
}
