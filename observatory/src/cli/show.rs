//! `observatory show`: prints a recording.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use observatory_core::{
    footprint::Footprint,
    model::{Abi, Outcome, Phase, Surface},
    output::report::{self, Column, Layout, Order, Pattern, Selection},
};

use super::args::{SandboxArgs, word};

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// A table for each value of these columns; in JSON and CSV, the order of the rows
    #[arg(long, value_name = "COLUMN", value_delimiter = ',', ignore_case = true, value_parser = word::<Column>())]
    by: Vec<Column>,
    /// The order of each text table
    #[arg(long, value_name = "ORDER", ignore_case = true, default_value_t, value_parser = word::<Order>())]
    sort: Order,
    /// Only the first N names of each text table
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Only the summary
    #[arg(long, conflicts_with_all = ["format", "by", "sort", "top", "Filters", "Views"])]
    summary: bool,
    #[command(flatten)]
    views: Views,
    #[command(flatten)]
    filters: Box<Filters>,
}

/// Text that takes the place of the rows. JSON always holds all of it.
#[derive(Default, PartialEq, clap::Args)]
struct Views {
    /// What each role's seccomp filters allow, beside what it used, and its privileges
    #[arg(long)]
    ceiling: bool,
    /// Which kernel primitives reach the host
    #[arg(long)]
    primitives: bool,
    /// What the guest can learn about the host
    #[arg(long)]
    leaks: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters (each takes a list, as a,b; * stands for any text)")]
struct Filters {
    /// Who: guest, sentry, vcpu…
    #[arg(long, value_delimiter = ',')]
    role: Vec<Pattern>,
    /// When
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Phase>())]
    phase: Vec<Phase>,
    /// A step of the scenario
    #[arg(long, value_delimiter = ',')]
    step: Vec<Pattern>,
    /// The kind of contact with the kernel
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Surface>())]
    surface: Vec<Surface>,
    /// A syscall, hook, capability, path or function
    #[arg(long, visible_alias = "syscall", value_delimiter = ',')]
    name: Vec<Pattern>,
    /// The argument that picks the kernel code, as 'KVM_*'
    #[arg(long, value_delimiter = ',')]
    detail: Vec<Pattern>,
    /// The calling convention
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Abi>())]
    abi: Vec<Abi>,
    /// How it ended
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Outcome>())]
    outcome: Vec<Outcome>,
    /// The error, as EPERM
    #[arg(long, value_delimiter = ',')]
    errno: Vec<Pattern>,
    /// A run's id
    #[arg(long, value_delimiter = ',')]
    run: Vec<Pattern>,
}

impl From<Filters> for Selection {
    fn from(filters: Filters) -> Self {
        Self {
            runs: filters.run,
            sandboxes: Vec::new(),
            roles: filters.role,
            phases: filters.phase,
            steps: filters.step,
            surfaces: filters.surface,
            names: filters.name,
            abis: filters.abi,
            details: filters.detail,
            outcomes: filters.outcome,
            errnos: filters.errno,
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let footprint = args.sandboxes.load(&args.file)?;
    let selection = Selection::from(*args.filters);
    selection.misses(&footprint).iter().for_each(|advice| log::warn!("{advice}"));
    let output = match args.format {
        Format::Json => report::json(&footprint, &selection, &args.by)?,
        Format::Csv => {
            ensure!(args.views == Views::default(), "CSV holds only rows; use --format json");
            // A table of rows has no place for what is missing from it.
            for gap in footprint.gaps() {
                log::warn!("the recording is incomplete: {}", report::describe::gap(gap));
            }
            report::csv(&footprint, &selection, &args.by)?
        }
        Format::Text if args.summary => report::summary(&footprint),
        Format::Text if args.views != Views::default() => args.views.text(&footprint, &selection),
        Format::Text => {
            let mut parts = vec![report::summary(&footprint)];
            if selection == Selection::default()
                && footprint.runs().any(|run| !run.probes.is_empty())
            {
                parts.push(report::primitives::text(&footprint));
            }
            parts.extend(
                (selection == Selection::default()).then(|| report::leaks::text(&footprint)),
            );
            let layout = Layout { by: args.by, order: args.sort, top: args.top };
            parts.push(report::listing(&footprint, &selection, &layout));
            report::sections(parts)
        }
    };
    super::print(&output)?;
    Ok(ExitCode::SUCCESS)
}

impl Views {
    fn text(&self, footprint: &Footprint, selection: &Selection) -> String {
        let roles = if self.ceiling { selection.roles.clone() } else { Vec::new() };
        if *selection != (Selection { roles, ..Selection::default() }) {
            log::warn!(
                "filters choose rows; of --ceiling, --primitives and --leaks, only the first takes one, --role"
            );
        }
        let has_probes = footprint.runs().any(|run| !run.probes.is_empty());
        let mut parts = vec![report::status(footprint)];
        if self.ceiling {
            parts.push(report::ceiling::text(footprint, &selection.roles));
        }
        // Without probes, what is known of the primitives comes from the ceiling.
        if self.primitives || (self.ceiling && !has_probes) {
            parts.push(report::primitives::text(footprint));
        }
        if self.leaks {
            let absent = "The recording has no leak probes; `observatory run leaks` makes them.\n";
            let leaks = Some(report::leaks::text(footprint)).filter(|text| !text.is_empty());
            parts.push(leaks.unwrap_or_else(|| absent.to_owned()));
        }
        report::sections(parts)
    }
}
