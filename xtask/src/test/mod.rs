//! `cargo xtask test`: sets up and runs every check. It is all that CI does.

mod e2e;
mod progress;
mod released;
mod tally;

use std::{process::ExitCode, time::Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use e2e::{CARGO_TEST, Suite};
use progress::Progress;
use tally::{Check, Outcome, Tally};

use crate::{
    licences,
    process::Run,
    tools::{self, Tool},
    workspace::cargo,
};

/// The runtimes that the tests watch, and the independent tools that they are held to.
const TOOLS: &[Tool] = &[
    ("runc", "runc"),
    ("runsc", "runsc"),
    ("crun", "crun"),
    ("qemu-system-x86_64", "qemu-system-x86"),
    ("mke2fs", "e2fsprogs"),
    ("strace", "strace"),
    ("bpftrace", "bpftrace"),
    ("nft", "nftables"),
    ("tc", "iproute2"),
    ("bwrap", "bubblewrap"),
    ("tmux", "tmux"),
    ("busybox", "busybox-static"),
    ("apparmor_parser", "apparmor"),
    ("systemd-analyze", "systemd"),
    ("/usr/share/containers/seccomp.json", "golang-github-containers-common"),
];

/// In the tests' profile, so that build scripts and macros are compiled once for both.
const CLIPPY: &str =
    "clippy --locked --workspace --profile=ci --all-targets --features targets -- -D warnings";

const LINTS: [(&str, &str); 4] = [
    ("rustfmt", "fmt --all --check"),
    ("clippy", CLIPPY),
    (
        "clippy-no-capture",
        "clippy --locked --profile=ci -p observatory --no-default-features -- -D warnings",
    ),
    ("clippy-ebpf", "clippy --locked -p observatory-ebpf --features program -- -D warnings"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Run only these stages
    #[arg(long, value_name = "STAGE,…", value_delimiter = ',')]
    only: Vec<Stage>,
    /// Run every stage that needs no lab
    #[arg(long, conflicts_with = "only")]
    quick: bool,
    /// Run only the tests whose names contain this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Stage {
    /// rustfmt, clippy, the dependencies' licences, and that released programs still compile
    Lint,
    /// Unit tests and the examples in doc comments
    Unit,
    /// End-to-end tests on this machine, as root
    Native,
    /// End-to-end tests in the lab
    Lab,
}

pub fn run(args: &Args) -> ExitCode {
    let chosen = |stage: &Stage| match &args.only[..] {
        [] => !(args.quick && *stage == Stage::Lab),
        only => only.contains(stage),
    };
    let mut tally = Tally::default();
    for &stage in Stage::value_variants().iter().filter(|stage| chosen(stage)) {
        let start = Instant::now();
        let name = format!("{stage:?}").to_lowercase();
        println!("== {name}");
        let checks = stage.run(&args.filter, &tally);
        tally.extend(checks.unwrap_or_else(|error| vec![verdict(&name, Err(error))]));
        println!("== {name} took {} s", start.elapsed().as_secs());
    }
    let (report, well) = tally.conclude([Stage::Native, Stage::Lab].iter().all(chosen));
    print!("{report}");
    if well { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

impl Stage {
    fn run(self, filter: &str, so_far: &Tally) -> Result<Vec<Check>> {
        let suite = || tools::require(TOOLS).and_then(|()| Suite::build(filter));
        match self {
            Self::Lint => Ok(lint()),
            Self::Unit => {
                Ok([unit_tests(&["--lib", "--bins"], filter)?, unit_tests(&["--doc"], filter)?]
                    .into_iter()
                    .flatten()
                    .collect())
            }
            Self::Native => suite()?.run_here(),
            Self::Lab => suite()?.run_in_lab(so_far),
        }
    }
}

fn verdict(name: &str, result: Result<()>) -> Check {
    let result = result.inspect_err(|error| eprintln!("{name}: {error:#}"));
    let outcome = result.map_or(Outcome::Failed, |()| Outcome::Passed);
    Check { name: name.to_owned(), place: "native".to_owned(), outcome }
}

fn lint() -> Vec<Check> {
    let lints = LINTS.map(|(name, words)| verdict(name, cargo().args(words.split(' ')).run()));
    let released =
        verdict("released-programs", released::check(&Vec::from_iter(CLIPPY.split(' '))));
    lints.into_iter().chain([verdict("licences", licences::check()), released]).collect()
}

fn unit_tests(targets: &[&str], filter: &str) -> Result<Vec<Check>> {
    let mut tests = cargo();
    tests.args(CARGO_TEST).args(targets).args(["--no-fail-fast", filter]);
    let mut progress = Progress::new("unit");
    let status = progress.follow(&mut tests)?;
    let checks = progress.finish(&[]);
    let explained = checks.iter().any(|check| check.outcome == Outcome::Failed);
    ensure!(status.success() || explained, "cargo test failed ({status})");
    Ok(checks)
}
