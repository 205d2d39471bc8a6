//! `observatory check`: fails if a recording has grown beyond a baseline.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use observatory_core::analysis::compare::{Baseline, Comparison, Updated, Verdict};
use observatory_support::{
    document::Document,
    files::{is_standard_stream, printable},
    phrase::{join, number, plural},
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
  observatory check new.obs --baseline app.baseline --fail-on risky    let ordinary growth through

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
    /// What makes the check fail
    #[arg(long, value_enum, ignore_case = true, default_value_t, conflicts_with = "update")]
    fail_on: FailOn,
    /// Write the baseline from the recording, keeping its comments and ignore rules
    #[arg(long, conflicts_with_all = ["format", "all"])]
    update: bool,
    /// With --update: add to the baseline, and remove nothing from it
    #[arg(long, requires = "update")]
    keep: bool,
    /// With --update: add nothing that is risky
    #[arg(long, requires = "update")]
    skip_risky: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    scope: ScopeArgs,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum FailOn {
    /// Anything beyond the baseline
    #[default]
    Growth,
    /// Only a risky act, a filter that opens a risky interface, or a new privilege
    Risky,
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
        let has_risky = comparison.changes.iter().any(|change| change.risky);
        let accept = match (baseline.is_recording(), has_risky) {
            (true, true) => None,
            (true, false) => {
                Some(format!("observatory merge {baseline_file} {file} -o {baseline_file}"))
            }
            (false, true) => Some(check(&file) + " --update --keep --skip-risky"),
            (false, false) => Some(check(&file) + " --update --keep"),
        };
        let has_grown = comparison.verdict == Verdict::Grew && args.baseline.is_file();
        args.output.print(&comparison, has_grown.then(|| advice(&comparison, accept)))?;
        let verdict = match args.fail_on {
            FailOn::Growth => comparison.verdict,
            FailOn::Risky => comparison.verdict_on_risk(),
        };
        return Ok(verdict.exit_status().into());
    }
    let Updated { entries, added, removed, risky } =
        Baseline::update(&args.baseline, &footprint, &scope, args.keep, args.skip_risky)?;
    let runs = footprint.runs().len();
    if runs < STEADY_RUNS && !args.keep {
        log::warn!(
            "a baseline from {} may raise false alarms; record {STEADY_RUNS}, with `run --runs` or `merge`",
            plural(runs, "run")
        );
    }
    if !risky.is_empty() {
        log::warn!("{shown} now accepts the use of risky interfaces: {}", join(risky, ", "));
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

/// `accept` is a command that accepts the growth that is not risky. What is risky is accepted only by
/// hand, one line at a time.
fn advice(comparison: &Comparison, accept: Option<String>) -> String {
    let Some(accept) = accept else {
        return "review what is risky. A text baseline, which --update writes, can accept it item by item"
            .to_owned();
    };
    match comparison.risky().find_map(|change| change.accept.as_ref()) {
        None => format!("if this is intended, `{accept}` accepts it"),
        Some(line) => format!(
            "`{accept}` accepts what is ordinary. Review the rest; the baseline line `{line}` accepts the first"
        ),
    }
}
