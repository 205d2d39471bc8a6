//! `cargo xtask bench`: what observatory costs, beside its peers in the same run. It prints the
//! tables of docs/performance.md, which also gives the method.

mod calls;
mod churn;
mod cves;
mod files;
mod filters;
mod hooks;
mod host;
mod jobs;
mod load;
mod output;
mod queries;
mod scale;
mod screen;
mod server;
mod setup;
mod startup;
mod stream;
mod tool;
mod usage;
mod workload;

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use setup::Bench;
use tempfile::TempDir;

use crate::{
    lab::{Boot, Lab},
    process::as_root,
    tools::{self, Tool},
    workspace,
};

const TOOLS: &[Tool] = &[
    ("syscount", "libbpf-tools"),
    ("bpftrace", "bpftrace"),
    ("perf", "linux-perf"),
    ("strace", "strace"),
    ("runc", "runc"),
    ("runsc", "runsc"),
    ("redis-server", "redis-server"),
    ("redis-benchmark", "redis-tools"),
    ("script", "bsdutils"),
];
const HELPER: &str = "bench-helper";
/// The peers need tracefs. It is mounted where only they see it.
const WITH_TRACEFS: &str =
    r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; exec "$@""#;

#[derive(clap::Args)]
pub struct Args {
    /// What to measure; all of it by default
    #[arg(value_name = "SECTION")]
    sections: Vec<Section>,
    /// How often each tool takes its turn; its best turn counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Do only this percentage of the work of `churn`, `own-filters` and `host`
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..))]
    percent: u64,
    /// Build nothing, and measure the release build in this folder
    #[arg(long, value_name = "DIR")]
    built: Option<PathBuf>,
    /// In `calls` and `startup`, also measure this other build of observatory
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// In `cves`, read this unpacked feed in place of a made-up one
    #[arg(long, value_name = "DIR", requires = "expected")]
    feed: Option<PathBuf>,
    /// The table of the CVEs that are open in that feed
    #[arg(long, value_name = "FILE", requires = "feed")]
    expected: Option<PathBuf>,
    /// We are root already, in the right mount namespace or in the lab
    #[arg(long, hide = true, requires = "built")]
    in_place: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// The time added to one syscall
    Calls,
    /// Redis under load
    Server,
    /// Untar, then find
    Workload,
    /// `record -- true`
    Startup,
    /// `run sweep`, in runc and runsc
    Sweep,
    /// An image of 100,000 files, beside tar
    Unpack,
    /// Many threads, processes and containers
    Scale,
    /// Thousands of sandboxes, one after another, and the answers about them
    Churn,
    /// Thousands of sandboxes that each have large seccomp filters of their own
    OwnFilters,
    /// `watch` on a busy host, for 20 minutes
    Host,
    /// Recordings of an hour and of a day
    Files,
    /// Seccomp filters that are built to be hard to analyse
    Filters,
    /// `cves` on a whole feed
    Cves,
    /// The TUI at a million calls a second
    Top,
    /// The rate that `trace` carries without loss
    Trace,
    /// LSM hooks, in the lab
    Hooks,
}

impl Section {
    fn measure(self, bench: &Bench) -> Result<()> {
        match self {
            Self::Calls => calls::measure(bench),
            Self::Server => server::measure(bench),
            Self::Workload => workload::measure(bench),
            Self::Startup => startup::measure(bench),
            Self::Sweep => jobs::measure_sweep(bench),
            Self::Unpack => jobs::measure_unpacking(bench),
            Self::Scale => scale::measure(bench),
            Self::Churn => churn::measure(bench),
            Self::OwnFilters => churn::measure_own_filters(bench),
            Self::Host => host::measure(bench),
            Self::Files => files::measure(bench),
            Self::Filters => filters::measure(bench),
            Self::Cves => cves::measure(bench),
            Self::Top => screen::measure(bench),
            Self::Trace => stream::measure(bench),
            Self::Hooks => hooks::measure(bench),
        }
    }

    fn name(self) -> String {
        self.to_possible_value().expect("no section is hidden").get_name().to_owned()
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let sections =
        if args.sections.is_empty() { Section::value_variants() } else { &args.sections };
    let built = args.built.as_deref().map_or_else(build, |folder| Ok(folder.canonicalize()?))?;
    if args.in_place {
        let absolute = |path: &Option<PathBuf>| path.as_deref().map(Path::canonicalize).transpose();
        for section in sections {
            let bench = Bench {
                observatory: built.join("observatory"),
                helper: built.join("examples").join(HELPER),
                against: absolute(&args.against)?,
                feed: absolute(&args.feed)?,
                expected: absolute(&args.expected)?,
                rounds: args.rounds,
                percent: args.percent,
                scratch: TempDir::with_prefix_in("bench-", "/dev/shm")?,
            };
            section.measure(&bench).with_context(|| format!("in `{}`", section.name()))?;
        }
        return Ok(ExitCode::SUCCESS);
    }

    println!("{}", machine()?);
    for &section in sections {
        let mut again = vec![env::current_exe()?.display().to_string(), "bench".into()];
        again.extend([section.name(), "--in-place".into(), format!("--rounds={}", args.rounds)]);
        again.push(format!("--percent={}", args.percent));
        again.push(format!("--built={}", built.display()));
        for (flag, path) in
            [("against", &args.against), ("feed", &args.feed), ("expected", &args.expected)]
        {
            again.extend(path.iter().map(|path| format!("--{flag}={}", path.display())));
        }
        let succeeded = if section == Section::Hooks {
            Lab::prepare(Boot::DEFAULT)?.run(&again, &[], &mut io::stdout())? == 0
        } else {
            tools::require(TOOLS)?;
            // Otherwise the recorder would run its commands as the user who ran sudo.
            as_root("env")
                .args(["--unset=SUDO_UID", "unshare", "--mount", "sh", "-c", WITH_TRACEFS, "sh"])
                .args(again)
                .status()?
                .success()
        };
        if !succeeded {
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the folder of the release build.
fn build() -> Result<PathBuf> {
    let both = ["build", "--release", "--bin=observatory", "--example", HELPER];
    Ok(workspace::build(&both, "observatory")?.with_file_name(""))
}

fn machine() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let models: Vec<_> = cpus.lines().filter(|line| line.starts_with("model name")).collect();
    let model = models.first().and_then(|line| line.split_once(": ")).map_or("?", |(_, name)| name);
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("Measured on {} CPUs ({model}), Linux {}.", models.len(), kernel.trim()))
}
