//! `observatory show`: prints a recording.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use observatory_core::{
    footprint::Footprint,
    model::{Abi, Outcome, Pattern, Phase, Surface, Unobserved},
    output::report::{Column, Layout, Order, Selection},
};
use observatory_support::document::Document;

use super::{
    args::{SandboxArgs, word},
    print::{next_step, print, print_json, print_report, shell_path, verbose_part},
};

const EXAMPLES: &str = "Examples:
  observatory show app.obs --summary
  observatory show app.obs --role guest --phase workload    what the untrusted code itself did
  observatory show app.obs --ceiling                        what seccomp would have allowed
  observatory show app.obs --denied                         what was blocked, and why";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A recording, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// How to print the result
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
    /// What was denied, by which layer, and the change that would allow it
    #[arg(long)]
    denied: bool,
    /// Which kernel features, such as io_uring, reach the host from the guest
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
    /// Who made the call: guest, sentry, vcpu…
    #[arg(long, value_delimiter = ',')]
    role: Vec<Pattern>,
    /// When it was made
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Phase>())]
    phase: Vec<Phase>,
    /// A step of the scenario
    #[arg(long, value_delimiter = ',')]
    step: Vec<Pattern>,
    /// The kind of event
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = word::<Surface>())]
    surface: Vec<Surface>,
    /// A syscall, hook, capability, path or function
    #[arg(long, visible_alias = "syscall", value_delimiter = ',')]
    name: Vec<Pattern>,
    /// A call's main argument, such as an ioctl's command: 'KVM_*'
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

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let footprint = args.sandboxes.load(&args.file)?;
    let selection = Selection::from(*args.filters);
    selection.misses(&footprint).iter().for_each(|advice| log::warn!("{advice}"));
    match args.format {
        Format::Json => print_json(&footprint.json(&selection, &args.by))?,
        Format::Csv => {
            ensure!(args.views == Views::default(), "CSV holds only rows; use --format json");
            // CSV has no place for gaps, so they go to standard error.
            for gap in footprint.gaps() {
                log::warn!("the recording is incomplete: {gap}");
            }
            footprint.csv(&selection, &args.by).try_for_each(|piece| print(&piece?))?;
        }
        Format::Text => {
            let answer = if args.summary {
                footprint.summary()
            } else if args.views == Views::default() {
                let layout = Layout { by: args.by, order: args.sort, top: args.top };
                rows(&footprint, &selection, &layout)
            } else {
                args.views.document(&footprint, &selection)
            };
            let file = shell_path(&args.file) + &args.sandboxes.flags();
            let next = args
                .views
                .next_step(&footprint, &file)
                .filter(|_| selection == Selection::default());
            print_report(&Document::of_parts([
                answer,
                why_unobserved(&footprint, &selection),
                next_step(next),
            ]))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn rows(footprint: &Footprint, selection: &Selection, layout: &Layout) -> Document {
    let listing = footprint.listing(selection, layout);
    // The summary is about all rows, so it would only stand between a filter and its answer.
    if *selection != Selection::default() {
        return Document::of_parts([footprint.status(), listing]);
    }
    let primitives = has_probes(footprint).then(|| footprint.primitives());
    let (summary, leaks) = (footprint.summary(), footprint.leaks());
    Document::of_parts([summary, primitives.unwrap_or_default(), leaks, listing])
}

fn has_probes(footprint: &Footprint) -> bool {
    footprint.runs().any(|run| !run.probes.is_empty())
}

/// Every reason under `-v`, and otherwise only those about the surfaces that the user asked for.
fn why_unobserved(footprint: &Footprint, selection: &Selection) -> Document {
    let all = verbose_part([footprint]);
    let asked =
        footprint.unobserved().into_iter().filter(|it| selection.surfaces.contains(&it.surface));
    if all.is_empty() { Unobserved::explain(asked) } else { all }
}

impl Views {
    fn document(&self, footprint: &Footprint, selection: &Selection) -> Document {
        self.warn_of_unused_filters(selection);
        let is_alone = *self == Self { denied: true, ..Self::default() } && footprint.is_complete();
        let mut parts = Vec::from_iter((!is_alone).then(|| footprint.status()));
        if self.ceiling {
            parts.push(footprint.ceilings(&selection.roles));
        }
        if self.denied {
            parts.push(footprint.denials(&selection.roles));
        }
        // Without probes, what is known of the primitives comes from the ceiling.
        if self.primitives || (self.ceiling && !has_probes(footprint)) {
            parts.push(footprint.primitives());
        }
        if self.leaks {
            let absent = "The recording has no leak probes; `observatory run leaks` makes them.";
            let leaks = Some(footprint.leaks()).filter(|text| !text.is_empty());
            parts.push(leaks.unwrap_or_else(|| Document::paragraph(absent)));
        }
        Document::of_parts(parts)
    }

    fn warn_of_unused_filters(&self, selection: &Selection) {
        let views = [
            ("ceiling", self.ceiling),
            ("denied", self.denied),
            ("primitives", self.primitives),
            ("leaks", self.leaks),
        ];
        let Some((view, _)) = views.into_iter().find(|&(_, is_given)| is_given) else { return };
        let filters = [
            ("role", self.ceiling || self.denied || selection.roles.is_empty()),
            ("phase", selection.phases.is_empty()),
            ("step", selection.steps.is_empty()),
            ("surface", selection.surfaces.is_empty()),
            ("name", selection.names.is_empty()),
            ("detail", selection.details.is_empty()),
            ("abi", selection.abis.is_empty()),
            ("outcome", selection.outcomes.is_empty()),
            ("errno", selection.errnos.is_empty()),
            ("run", selection.runs.is_empty()),
        ];
        for (filter, _) in filters.into_iter().filter(|&(_, is_fine)| !is_fine) {
            log::warn!("`--{filter}` has no effect with `--{view}`");
        }
    }

    /// Each suggestion is about a sandbox, so a recording of a plain command gets none.
    fn next_step(&self, footprint: &Footprint, file: &str) -> Option<String> {
        let advice = if self.denied {
            return None;
        } else if self.ceiling {
            format!(
                "`observatory export {file} -o profile.json` writes a profile of only what was used"
            )
        } else if *self == Self::default() {
            format!("`observatory show {file} --ceiling` shows what seccomp would have allowed")
        } else {
            format!(
                "`observatory exposure --from {file}` says what is within reach, and how to close it"
            )
        };
        footprint.runs().any(|run| !run.sandboxes.is_empty()).then_some(advice)
    }
}
