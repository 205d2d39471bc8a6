//! `observatory diff`: says what changed between two recordings.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use observatory_core::analysis::{compare, cves::Feed};

use super::{
    args::SandboxArgs,
    comparison::{OutputArgs, ScopeArgs},
    feed::FeedArgs,
};
use crate::tui;

const EXAMPLES: &str = "Examples:
  observatory diff old.obs new.obs
  observatory diff old.obs new.obs --phase workload --format markdown

The exit status is 1 if they differ, and 3 if too little was observed to tell.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The recording from before
    #[arg(value_name = "A")]
    before: PathBuf,
    /// The recording from after
    #[arg(value_name = "B")]
    after: PathBuf,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// Also report counts that changed by this factor or more
    #[arg(long, value_name = "FACTOR", num_args = 0..=1, require_equals = true, default_missing_value = "2", value_parser = factor)]
    counts: Option<f64>,
    /// Ignore which role made a call, or in which phase
    #[arg(long, value_name = "COLUMN", value_enum, value_delimiter = ',', ignore_case = true)]
    without: Vec<Pooled>,
    /// Browse the changes on a screen
    #[arg(long, conflicts_with = "format")]
    tui: bool,
    #[command(flatten)]
    output: OutputArgs,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten, next_help_heading = "Which CVEs went out of reach")]
    cves: FeedArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Pooled {
    Role,
    Phase,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor| *factor > 1.0).ok_or("give a number above 1, such as 1.5")
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let (before, after) = (args.sandboxes.load(&args.before)?, args.sandboxes.load(&args.after)?);
    let options = compare::Options {
        scope: args.scope.scope(&[&before, &after])?,
        count_factor: args.counts,
        pool_roles: args.without.contains(&Pooled::Role),
        pool_phases: args.without.contains(&Pooled::Phase),
    };
    let mut comparison = before.diff(&after, &options);
    if args.cves.has_any() {
        let feed = args.cves.feed()?;
        let kernels = [args.cves.kernel(&before)?, args.cves.kernel(&after)?];
        let (feed, ids, files) = (Feed::read(feed)?, BTreeSet::new(), BTreeMap::new());
        let after = kernels[1].triage(&after, &feed, &ids, &files)?;
        kernels[0].triage(&before, &feed, &ids, &files)?.compare(&after, &mut comparison);
        comparison.notes.extend(after.staleness());
        feed.broken.iter().for_each(|broken| log::warn!("skipped {broken}"));
    }
    if args.tui {
        tui::diff(&comparison, args.output.all)?;
    } else {
        args.output.print(&comparison, None)?;
    }
    Ok(comparison.verdict.exit_status().into())
}
