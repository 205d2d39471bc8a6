//! `observatory check`: fails if a recording has grown beyond a baseline.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use observatory_core::{
    analysis::compare::{self, Baseline, Updated},
    files,
    output::report::format::{number, plural},
};

use super::{
    args::SandboxArgs,
    diff::{OutputArgs, ScopeArgs},
};

/// With fewer runs than this, a baseline is likely to lack calls that come and go.
const STEADY_RUNS: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    /// The recording to check, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// What is accepted: a recording, or a text file that --update wrote
    #[arg(long, value_name = "FILE")]
    baseline: PathBuf,
    /// Write the baseline from the recording, keeping its comments and ignore rules
    #[arg(long, conflicts_with_all = ["format", "all", "strict"])]
    update: bool,
    /// With --update: only add, and keep the lines that the recording does not need
    #[arg(long, requires = "update")]
    keep: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let footprint = args.sandboxes.load(&args.file)?;
    let scope = args.scope.scope(&[&footprint])?;
    let shown = files::printable(&args.baseline);
    if !args.update {
        let baseline = Baseline::load(&args.baseline)?;
        ensure!(!baseline.is_blank(), "{shown} is empty; `check --update` fills it");
        return args.output.print(&compare::check(&footprint, &baseline, &scope));
    }
    let Updated { entries, added, removed } =
        compare::update(&args.baseline, &footprint, &scope, args.keep)?;
    let runs = footprint.runs().len();
    if runs < STEADY_RUNS && !args.keep {
        log::warn!(
            "a baseline from {} may raise false alarms; record {STEADY_RUNS}, with `run --runs` or `merge`",
            plural(runs, "run")
        );
    }
    let [added, removed] = [added, removed].map(|count| number(count as u64));
    let entries = plural(entries, "item");
    if !files::is_standard_stream(&args.baseline) {
        super::print(&format!("Wrote {shown}: {entries}, {added} added, {removed} removed.\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}
