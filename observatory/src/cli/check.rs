//! `observatory check`: fails if a recording has grown beyond a baseline.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use observatory_core::analysis::compare::{Baseline, Updated, Verdict};
use observatory_support::{
    document::Document,
    files::{is_standard_stream, printable},
    phrase::{number, plural},
};

use super::{
    args::SandboxArgs,
    comparison::{OutputArgs, ScopeArgs},
    print::{next_step, print_report, shell_path},
};

/// With fewer runs than this, a baseline is likely to lack calls that come and go.
const STEADY_RUNS: usize = 5;

const EXAMPLES: &str = "Examples:
  observatory check app.obs --baseline app.baseline --update    accept what this recording has
  observatory check new.obs --baseline app.baseline             fail if a later one has more

The exit status is 1 if the footprint grew, and 3 if too little was observed to tell.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The recording to check, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// What is accepted: a recording, or a text file that --update wrote
    #[arg(long, value_name = "FILE")]
    baseline: PathBuf,
    /// Write the baseline from the recording, keeping its comments and ignore rules
    #[arg(long, conflicts_with_all = ["format", "all"])]
    update: bool,
    /// With --update: add to the baseline, and remove nothing from it
    #[arg(long, requires = "update")]
    keep: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let footprint = args.sandboxes.load(&args.file)?;
    // A suggested command without these would compare, or accept, something else.
    let flags = args.sandboxes.flags() + &args.scope.flags();
    let (file, baseline_file) = (shell_path(&args.file), shell_path(&args.baseline));
    let check = |file: &str| format!("observatory check {file}{flags} --baseline {baseline_file}");
    let scope = args.scope.scope(&[&footprint])?;
    let shown = printable(&args.baseline);
    if !args.update {
        let baseline = Baseline::open(&args.baseline)?;
        ensure!(!baseline.is_blank(), "{shown} is empty; `check --update` fills it");
        let comparison = footprint.check(&baseline, &scope);
        let accept = match baseline.is_recording() {
            true => format!("observatory merge {baseline_file} {file} -o {baseline_file}"),
            false => check(&file) + " --update --keep",
        };
        let next = (comparison.verdict == Verdict::Grew && args.baseline.is_file())
            .then(|| format!("if this is intended, `{accept}` accepts it"));
        return args.output.print(&comparison, next);
    }
    let Updated { entries, added, removed } =
        Baseline::update(&args.baseline, &footprint, &scope, args.keep)?;
    let runs = footprint.runs().len();
    if runs < STEADY_RUNS && !args.keep {
        log::warn!(
            "a baseline from {} may raise false alarms; record {STEADY_RUNS}, with `run --runs` or `merge`",
            plural(runs, "run")
        );
    }
    let [added, removed] = [added, removed].map(|count| number(count as u64));
    let entries = plural(entries, "item");
    if !is_standard_stream(&args.baseline) {
        let next = format!("`{}` checks a later recording", check("NEW.obs"));
        let wrote = format!(
            "Wrote {shown}: {entries}, {added} added, {removed} removed. One line can list many items."
        );
        print_report(&Document::paragraph(wrote).and(next_step(next)))?;
    }
    Ok(ExitCode::SUCCESS)
}
