//! `observatory diff`: says what changed between two recordings.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use observatory_core::{
    analysis::compare::{self, Comparison, Kind, Scope, Verdict},
    footprint::Footprint,
    model::{Phase, Surface},
    output::report::{Pattern, Selection, sections},
};

use super::args::{SandboxArgs, word};
use crate::tui;

const ACCEPT: &str =
    "if this is intended, `observatory check FILE --baseline BASELINE --update` accepts it";

const EXAMPLES: &str = "Examples:
  observatory diff old.obs new.obs
  observatory diff old.obs new.obs --phase workload --format markdown

The exit status is 1 if they differ, and 3 if too little was observed to tell.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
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
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Pooled {
    Role,
    Phase,
}

fn factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|factor| *factor > 1.0).ok_or("give a number above 1, such as 1.5")
}

/// How `diff` and `check` print their result.
#[derive(clap::Args)]
pub(super) struct OutputArgs {
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// Also list the changes that may be noise: unstable, uncertain or rare ones
    #[arg(long)]
    all: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    #[value(alias = "md")]
    Markdown,
}

impl OutputArgs {
    pub(super) fn print(&self, comparison: &Comparison) -> Result<ExitCode> {
        match self.format {
            Format::Text => {
                let next = (comparison.verdict == Verdict::Grew).then(|| super::next_step(ACCEPT));
                let parts = [comparison.text(self.all), next.unwrap_or_default()];
                super::print_report(&sections(parts))
            }
            Format::Json => super::print(&comparison.to_json()?),
            Format::Markdown => super::print(&comparison.markdown(self.all)),
        }?;
        Ok(comparison.verdict.exit_status().into())
    }
}

/// What `diff` and `check` compare.
#[derive(clap::Args)]
#[command(next_help_heading = "What to compare (each takes a list, as a,b)")]
pub(super) struct ScopeArgs {
    /// Only these kinds of item; `allow` is the seccomp ceiling
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Kind>())]
    kind: Vec<Kind>,
    /// Only these roles; * stands for any text
    #[arg(long, value_delimiter = ',')]
    role: Vec<Pattern>,
    /// Only what was used in these phases
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Phase>())]
    phase: Vec<Phase>,
    /// Only these kinds of event
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Surface>())]
    surface: Vec<Surface>,
    /// Also count the calls that a runtime's scheduler and allocator make only now and then
    #[arg(long)]
    strict: bool,
}

impl ScopeArgs {
    /// Refuses a role that none of `footprints` has: it would compare nothing, and pass.
    pub(super) fn scope(self, footprints: &[&Footprint]) -> Result<Scope> {
        for role in &self.role {
            let selection = Selection { roles: vec![role.clone()], ..Selection::default() };
            let misses: Vec<_> =
                footprints.iter().flat_map(|side| selection.misses(side)).collect();
            ensure!(misses.len() < footprints.len(), "{}", misses[0]);
        }
        let Self { kind, role, phase, surface, strict } = self;
        Ok(Scope { kinds: kind, roles: role, phases: phase, surfaces: surface, strict })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (before, after) = (args.sandboxes.load(&args.before)?, args.sandboxes.load(&args.after)?);
    let options = compare::Options {
        scope: args.scope.scope(&[&before, &after])?,
        count_factor: args.counts,
        pool_roles: args.without.contains(&Pooled::Role),
        pool_phases: args.without.contains(&Pooled::Phase),
    };
    let comparison = compare::diff(&before, &after, &options);
    if args.tui {
        tui::diff(&comparison, args.output.all)?;
        return Ok(comparison.verdict.exit_status().into());
    }
    args.output.print(&comparison)
}
