//! `cargo xtask test`: sets up and runs every check. It is all that CI does.

mod e2e;
mod lint;
#[path = "../../../tests/support/plan.rs"]
mod plan;
mod progress;
mod tally;

use std::{
    env,
    path::PathBuf,
    process::{Command, ExitCode},
    thread::{self, Scope, ScopedJoinHandle},
    time::Instant,
};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use e2e::Suite;
use progress::Progress;
use tally::{Check, Outcome, Tally};

use crate::{
    arch::Arch,
    cross, dist,
    process::{Run, as_root, command},
    tools::{self, Tool},
    workspace,
};

const QEMU: &str = match Arch::HOST {
    Arch::X86_64 => "qemu-system-x86_64",
    Arch::Aarch64 => "qemu-system-aarch64",
};

/// The runtimes that the tests watch, and the independent tools that they are held to.
const TOOLS: &[Tool] = &[
    ("runc", "runc"),
    ("runsc", "runsc"),
    ("crun", "crun"),
    (QEMU, Arch::HOST.qemu_package()),
    ("mke2fs", "e2fsprogs"),
    ("strace", "strace"),
    ("bpftrace", "bpftrace"),
    ("nft", "nftables"),
    ("tc", "iproute2"),
    ("bwrap", "bubblewrap"),
    ("tmux", "tmux"),
    ("npm", "npm"),
    ("socat", "socat"),
    ("rg", "ripgrep"),
    ("/usr/lib/python3/dist-packages/jsonschema/__init__.py", "python3-jsonschema"),
    ("busybox", "busybox-static"),
    ("apparmor_parser", "apparmor"),
    ("systemd-analyze", "systemd"),
    ("/usr/share/containers/seccomp.json", "golang-github-containers-common"),
];

/// What only the lab's tests under `--full` need.
const FULL_TOOLS: &[Tool] = &[
    ("stress-ng", "stress-ng"),
    ("podman", "podman"),
    ("umoci", "umoci"),
    ("bsdtar", "libarchive-tools"),
    ("zstd", "zstd"),
    ("systemd-nspawn", "systemd-container"),
    ("lxc-start", "lxc"),
];

/// Every command selects the same packages, so that cargo turns on the same features and compiles
/// nothing again. The kernel programs have no tests, and are built and linted on their own.
const PACKAGES: [&str; 2] = ["--workspace", "--exclude=observatory-ebpf"];
/// The targets that hold unit tests.
const UNITS: [&str; 3] = ["--lib", "--bin=observatory-guest", "--bin=xtask"];

#[derive(clap::Args)]
pub struct Args {
    /// Run only these stages
    #[arg(long, value_name = "STAGE,…", value_delimiter = ',')]
    only: Vec<Stage>,
    /// Run every stage that needs no lab
    #[arg(long, conflicts_with = "only")]
    quick: bool,
    /// Test the release build, and run every lab test on every kernel that it is declared for
    #[arg(long, conflicts_with = "quick")]
    full: bool,
    /// Run only the tests whose names contain this, as --full would
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Stage {
    /// rustfmt, clippy and the dependencies' licences
    Lint,
    /// Unit tests, the examples in doc comments, and the fuzz targets' seeds
    Unit,
    /// End-to-end tests on this machine, as root
    Native,
    /// End-to-end tests in the lab
    Lab,
    /// End-to-end tests of the aarch64 build in its lab; with --full, of its .deb
    Arm,
}

impl Args {
    fn has(&self, stage: Stage) -> bool {
        match &self.only[..] {
            [] if stage == Stage::Arm => self.full && Arch::HOST != Arch::Aarch64,
            [] => !(self.quick && stage == Stage::Lab),
            only => only.contains(&stage),
        }
    }

    fn is_full(&self) -> bool {
        self.full || !self.filter.is_empty()
    }
}

pub fn run(args: &Args) -> ExitCode {
    let mut tally = Tally::default();
    thread::scope(|scope| run_stages(args, scope, &mut tally));
    let (report, well) = tally.conclude(args.has(Stage::Native) && args.has(Stage::Lab));
    print!("{report}");
    if well { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Downloads go on beside the build. The lints take the processor time that the end-to-end tests
/// leave idle.
fn run_stages<'a>(args: &'a Args, scope: &'a Scope<'a, '_>, tally: &mut Tally) {
    let (native, lab) = (args.has(Stage::Native), args.has(Stage::Lab));
    if native {
        // If sudo wants a password, it asks now, before the build's messages bury the question.
        let _ = as_root("true").run();
    }
    let set_up = (native || lab || args.has(Stage::Arm)).then(|| {
        scope.spawn(move || {
            tools::require(
                &[TOOLS, if lab && args.is_full() { FULL_TOOLS } else { &[] }].concat(),
            )?;
            if native {
                e2e::coding_agents()?;
            }
            if lab && args.filter.is_empty() {
                // The lab's stage tries again, and reports the failure as its own.
                let _ = e2e::fetch_labs(args.full);
            }
            anyhow::Ok(())
        })
    });
    let suite = set_up.map(|set_up| {
        // With the unit tests, so that cargo has work for every processor until the end.
        let units = if args.has(Stage::Unit) { &UNITS[..] } else { &[] };
        let mut build = cargo_test(Arch::HOST)?;
        build.args(units).args(["--test=e2e", "--no-run"]);
        let binary = timed("build", || workspace::build_with(&mut build, "e2e"));
        let binary = binary?;
        let product = match args.full {
            true => timed("release build", || cross::build_release(Arch::HOST))?,
            false => binary.with_file_name("../observatory"),
        };
        join(set_up)?;
        Suite::new(binary, product, &args.filter, args.is_full())
    });
    let suite = suite.and_then(|it| it.map_err(|error| tally.extend(failure("build", error))).ok());
    if args.has(Stage::Unit) {
        for (name, targets) in [("unit", &UNITS[..]), ("doc", &["--doc"])] {
            tally.extend(stage(name, || unit_tests(targets, &args.filter)));
        }
    }
    let lints = args.has(Stage::Lint).then(|| {
        scope.spawn(|| {
            // On Linux this lowers only the calling thread, and the processes that it starts.
            let _ = rustix::process::setpriority_process(None, 19);
            timed("lint", lint::run)
        })
    });
    if let Some(suite) = suite {
        if native {
            tally.extend(stage("native", || suite.run_here()));
        }
        if lab {
            tally.extend(stage("lab", || suite.run_in_lab()));
            tally.left_to_full.extend(suite.left_to_full());
        }
        if args.has(Stage::Arm) {
            tally.extend(stage("arm", || {
                anyhow::ensure!(!(lab && crate::lab::is_interrupted()), "interrupted");
                let (tests, product) = build_for_arm(args.full)?;
                suite.on_arm(tests, product).run_in_lab()
            }));
        }
    }
    tally.extend(lints.into_iter().flat_map(join));
}

/// The tests, and the binary for them to run.
fn build_for_arm(is_packaged: bool) -> Result<(PathBuf, PathBuf)> {
    let tests =
        workspace::build_with(cargo_test(Arch::Aarch64)?.args(["--test=e2e", "--no-run"]), "e2e")?;
    let product = if is_packaged {
        let unpacked = tests.with_file_name("package");
        command("dpkg-deb")
            .arg("--extract")
            .arg(dist::build(Arch::Aarch64)?.deb)
            .arg(&unpacked)
            .run()?;
        unpacked.join("usr/bin/observatory")
    } else {
        tests.with_file_name("../observatory")
    };
    Ok((tests, product))
}

fn join<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().expect("a stage panicked")
}

fn timed<T>(name: &str, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    println!("== {name}");
    let result = work();
    println!("== {name} took {} s", start.elapsed().as_secs());
    result
}

fn stage(name: &str, work: impl FnOnce() -> Result<Vec<Check>>) -> Vec<Check> {
    timed(name, work).unwrap_or_else(|error| failure(name, error))
}

fn failure(name: &str, error: anyhow::Error) -> Vec<Check> {
    vec![verdict(name, Err(error))]
}

fn verdict(name: &str, result: Result<()>) -> Check {
    let result = result.inspect_err(|error| eprintln!("{name}: {error:#}"));
    let outcome = result.map_or(Outcome::Failed, |()| Outcome::Passed);
    Check { name: name.to_owned(), place: "native".to_owned(), outcome }
}

fn cargo_test(arch: Arch) -> Result<Command> {
    let mut cargo = cross::cargo(arch)?;
    if env::var_os("RUSTC_WRAPPER").is_none() {
        cargo.env("RUSTC_WRAPPER", workspace::root().join("xtask/src/test/rustc.sh"));
    }
    cargo.args(["test", "--locked", "--profile=ci"]).args(PACKAGES);
    Ok(cargo)
}

fn unit_tests(targets: &[&str], filter: &str) -> Result<Vec<Check>> {
    let mut tests = cargo_test(Arch::HOST)?;
    tests.args(targets).args(["--no-fail-fast", filter]);
    let mut progress = Progress::new("unit");
    let status = progress.follow(&mut tests)?;
    let checks = progress.finish(&[]);
    let explained = checks.iter().any(|check| check.outcome == Outcome::Failed);
    ensure!(status.success() || explained, "cargo test failed ({status})");
    Ok(checks)
}
