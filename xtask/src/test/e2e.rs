//! Runs the end-to-end tests on this machine and in the lab, wherever their plans say.

use std::{cmp::Reverse, num::NonZeroUsize, path::PathBuf, sync::Mutex, thread};

use anyhow::Result;

use super::{
    plan::{BINARY, JSON_SKIPS, LIST_PLANS, Place, Plan, When},
    progress::Progress,
    tally::Check,
};
use crate::{
    arch::Arch,
    cache,
    lab::{Boot, Lab, Preempt, Version},
    process::{Run, as_root, command},
    workspace,
};

const LABS: [(Place, Boot); 5] = [
    (Place::Lab, Boot::DEFAULT),
    (Place::Newest, Boot { kernel: Version::Newest, cpus: 2, bystander: true, ..Boot::DEFAULT }),
    (Place::Preempting, Boot { preempt: Some(Preempt::Full), ..Boot::DEFAULT }),
    (Place::NoBpfLsm, Boot { kernel: Version::V6_12, no_bpf_lsm: true, ..Boot::DEFAULT }),
    (Place::Systemd, Boot { systemd: true, ..Boot::DEFAULT }),
];

const ARM: Boot = Boot { arch: Arch::Aarch64, kernel: Version::V6_12, cpus: 2, ..Boot::DEFAULT };
const ARM_LABS: [(Place, Boot); 2] =
    [(Place::Arm, ARM), (Place::ArmNewest, Boot { kernel: Version::Newest, ..ARM })];

/// A boot takes some seconds, and a VM that crashes takes its other tests with it.
const TESTS_PER_VM: usize = 20;
/// These tests hold the gates of source files to the kernel's debug information.
const READS_THE_MAP: &str = "exposure::oracle::under";
const MAX_VMS: usize = 4;

/// Only a hang takes this long. A VM may take as long as all of its tests together.
const SECONDS_PER_TEST: u64 = 4000;

/// `$0` is the binary, and the arguments are a variable, the time limit and the tests. LSM hooks take
/// seconds to attach here, so only the tests that ask for them get them.
const IN_THE_LAB: &str = r#"
    export OBSERVATORY_SURFACES=syscall,io_uring,kvm_exit "$1=1"
    seconds=$2; shift 2
    for test; do timeout --kill-after 10 "$seconds" "$0" --exact "$test"; done"#;

/// Fetches what every run's lab tests boot, so that this need not wait for the tests to be built.
pub fn fetch_labs(full: bool) -> Result<()> {
    let is_booted = |place| full || place != Place::NoBpfLsm;
    let boots = LABS.into_iter().filter(|&(place, _)| is_booted(place)).map(|(_, boot)| boot);
    Lab::prepare_all(boots).map(drop)
}

/// The folder with the programs of the two coding agents' sandboxes that the tests run.
pub fn coding_agents() -> Result<PathBuf> {
    const CODEX: &str = "0.177.4";
    const SANDBOX_RUNTIME: &str = "0.0.84";
    let folder = cache::entry(&format!("agents-{CODEX}-{SANDBOX_RUNTIME}"), |folder| {
        let mut npm = command("npm");
        npm.args([
            "install",
            "--silent",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--prefix",
        ])
        .arg(folder);
        npm.args([
            format!("@openai/codex@{CODEX}"),
            format!("@anthropic-ai/sandbox-runtime@{SANDBOX_RUNTIME}"),
        ])
        .run()
    })?;
    Ok(folder.join("node_modules/.bin"))
}

pub struct Suite {
    binary: PathBuf,
    /// The build of observatory that the tests run.
    product: PathBuf,
    /// Of every test, chosen or not.
    plans: Vec<Plan>,
    filter: String,
    full: bool,
    labs: &'static [(Place, Boot)],
}

impl Suite {
    /// The tests whose names contain `filter`.
    pub fn new(binary: PathBuf, product: PathBuf, filter: &str, full: bool) -> Result<Self> {
        // Where a test runs follows from what it finds, so it must find now what it will be given.
        let plans =
            command(&binary).env("OBSERVATORY_AGENTS", coding_agents()?).arg(LIST_PLANS).text()?;
        let plans = plans.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
        Ok(Self { binary, product, plans, filter: filter.to_owned(), full, labs: &LABS })
    }

    /// The same tests, built for aarch64.
    pub fn on_arm(self, binary: PathBuf, product: PathBuf) -> Self {
        Self { binary, product, full: true, labs: &ARM_LABS, ..self }
    }

    fn chosen(&self) -> impl Iterator<Item = &Plan> {
        self.plans.iter().filter(|plan| plan.test.contains(&self.filter))
    }

    fn planned_in(&self, place: Place) -> impl Iterator<Item = &Plan> {
        self.chosen().filter(move |plan| match plan.places.get(&place) {
            Some(When::Always) => true,
            Some(When::Full) => self.full,
            Some(When::Never) | None => false,
        })
    }

    pub fn left_to_full(&self) -> impl Iterator<Item = String> {
        let is_left = |plan: &&Plan| !self.full && plan.places.values().any(|&it| it == When::Full);
        self.chosen().filter(is_left).map(|plan| plan.test.clone())
    }

    fn product_variable(&self) -> String {
        format!("{BINARY}={}", self.product.display())
    }

    pub fn run_here(&self) -> Result<Vec<Check>> {
        let mut checks = self.run_as_root(Place::Native, "native", &[])?;
        let safe = ["OBSERVATORY_ATTACH=preempt-safe"];
        checks.extend(self.run_as_root(Place::PreemptSafe, "native preempt-safe", &safe)?);
        Ok(checks)
    }

    fn run_as_root(&self, place: Place, label: &str, variables: &[&str]) -> Result<Vec<Check>> {
        let tests = Vec::from_iter(self.planned_in(place).map(|plan| plan.test.clone()));
        let mut progress = Progress::new(label);
        if !tests.is_empty() {
            // Through `env`, since sudo drops our variables.
            let mut env = as_root("env");
            env.arg(format!("OBSERVATORY_AGENTS={}", coding_agents()?.display()));
            env.arg(self.product_variable());
            env.arg(format!("{JSON_SKIPS}=1")).args(variables).arg(&self.binary).arg("--exact");
            // The harness takes one filter, but any number of names to skip.
            let others = self.plans.iter().filter(|plan| !tests.contains(&plan.test));
            env.args(others.flat_map(|plan| ["--skip", &plan.test]));
            progress.follow(env.current_dir(workspace::root()))?;
        }
        Ok(progress.finish(&tests))
    }

    /// Deals the tests out to VMs, and runs one VM on each processor.
    pub fn run_in_lab(&self) -> Result<Vec<Check>> {
        let mut batches = Vec::new();
        for &(place, boot) in self.labs {
            batches.extend(self.deal(place).into_iter().map(|plans| (boot, plans)));
        }
        // The longest first, so that the processors finish together.
        batches.sort_by_key(|(_, plans)| Reverse((plans[0].is_slow, plans.len())));
        let labs = Lab::prepare_all(batches.iter().map(|(boot, plans)| Boot {
            timeout: SECONDS_PER_TEST * (plans.len() as u64 + 1),
            ..*boot
        }))?;
        let queue = Mutex::new(labs.into_iter().zip(batches));
        let next = || queue.lock().ok()?.next();
        let work = || {
            let batches = std::iter::from_fn(next);
            batches.flat_map(|(lab, (_, plans))| self.run_batch(&lab, &plans)).collect::<Vec<_>>()
        };
        let vms = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_VMS);
        thread::scope(|scope| {
            let workers: Vec<_> = (0..vms).map(|_| scope.spawn(work)).collect();
            Ok(workers.into_iter().flat_map(|it| it.join().expect("a worker panicked")).collect())
        })
    }

    /// In turn, as cards are, since long tests stand next to each other.
    fn deal(&self, place: Place) -> Vec<Vec<&Plan>> {
        let (slow, plans): (Vec<_>, Vec<_>) = self.planned_in(place).partition(|plan| plan.is_slow);
        let hands = plans.len().div_ceil(TESTS_PER_VM);
        let hand = |first| plans.iter().skip(first).step_by(hands).copied().collect();
        slow.into_iter().map(|plan| vec![plan]).chain((0..hands).map(hand)).collect()
    }

    fn run_batch(&self, lab: &Lab, plans: &[&Plan]) -> Vec<Check> {
        let tests = Vec::from_iter(plans.iter().map(|plan| plan.test.clone()));
        let mut words: Vec<PathBuf> = vec!["env".into(), self.product_variable().into()];
        if lab.boot.arch == Arch::HOST && tests.iter().any(|test| test.starts_with(READS_THE_MAP)) {
            match lab.kernel.map(&self.product) {
                Ok(map) => words.push(format!("OBSERVATORY_KERNEL_MAP={}", map.display()).into()),
                Err(error) => eprintln!("{}: {error:#}", lab.boot),
            }
        }
        words.extend(["sh".into(), "-c".into(), IN_THE_LAB.into(), self.binary.clone()]);
        words.extend([JSON_SKIPS.into(), SECONDS_PER_TEST.to_string().into()]);
        words.extend(tests.iter().map(PathBuf::from));
        let mut progress = Progress::new(&lab.boot.to_string());
        if let Err(error) = lab.run(&words, &[], &mut progress) {
            eprintln!("{}: {error:#}", lab.boot);
        }
        progress.finish(&tests)
    }
}
