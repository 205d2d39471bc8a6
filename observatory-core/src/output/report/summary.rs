//! The opening of a report: how much reached the kernel, whether any event was missed, and which
//! role made the calls in which phase.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use observatory_support::{
    document::{Align, Block, Cell, Document, Table, Tone},
    phrase::{compact, duration, join, number, plural, some_of},
};
use strum::VariantArray;

use super::{
    describe, risks,
    totals::{ByPhase, guests, nouns},
};
use crate::{
    analysis::sandbox::subject,
    footprint::{Footprint, Run},
    model::{
        Gap, GapKind, Millis, Mode, Outcome, Phase, PhaseSource, Refusal, Surface, Unobserved,
    },
};

/// A build or a shell script has a role for each program; `show --by role` lists them all.
const MOST_ROLES: usize = 15;
const MOST_LINES: usize = 8;

impl Footprint {
    /// What `record` prints at its end, and how `show` opens.
    pub fn summary(&self) -> Document {
        let parts = [
            answer(self),
            risks::document(self),
            self.status(),
            roles(self),
            beside_the_table(self),
        ];
        Document::of_parts(parts)
    }

    /// What was recorded, whether it is complete, and whom seccomp killed.
    pub fn status(&self) -> Document {
        let mut table = Table::labelled();
        let mut list = |label: &str, tone: Tone, lines: Vec<String>| {
            let more = lines.len().saturating_sub(MOST_LINES);
            for (index, line) in lines.iter().take(MOST_LINES).enumerate() {
                table.line(Cell::toned(if index == 0 { label } else { "" }, tone), line);
            }
            if more > 0 {
                table.row(["", &format!("and {more} more; `show --format json` has them all")]);
            }
        };
        match (self.is_complete(), describe::failure(self)) {
            (true, _) => list("complete", Tone::Good, vec!["no event was lost".into()]),
            _ if !self.gaps().any(Gap::is_loss) => {
                let is_late = self.gaps().any(|gap| gap.kind == GapKind::LateAttach);
                let words = if is_late {
                    "attached late: set-up not seen"
                } else {
                    "left early: end not seen"
                };
                list("nothing lost", Tone::Good, vec![words.into()]);
            }
            (_, Some(_)) => {
                let refused = self.runs().find_map(Run::refusals_before_failure);
                let warning = "incomplete: this is not the whole footprint".to_owned();
                list("FAILED", Tone::Alarm, refused.into_iter().chain([warning]).collect());
            }
            _ if self
                .gaps()
                .filter(|gap| gap.is_loss())
                .all(|gap| gap.kind == GapKind::CutFile) =>
            {
                list(
                    "INCOMPLETE",
                    Tone::Alarm,
                    vec!["the file is still being written, or its end is missing".into()],
                );
            }
            _ if self.gaps().all(|gap| !gap.is_loss() || gap.leaves_events_whole()) => {
                list(
                    "INCOMPLETE",
                    Tone::Alarm,
                    vec!["every event was counted, but some answers are lacking".into()],
                );
            }
            (_, None) => list(
                "INCOMPLETE",
                Tone::Alarm,
                vec!["some events were missed, so the true figures may be higher".into()],
            ),
        }
        list("gap", Tone::Bad, gaps(self));
        list("SECCOMP", Tone::Alarm, stopped_threads(self));
        list("not observed", Tone::Quiet, Vec::from_iter(unobserved_line(self.unobserved())));
        list("inferred", Tone::Quiet, inferences(self));
        Document::from_iter([headline(self), Block::Table(table)])
    }
}

/// The main figure, in a sentence. A run that failed has none, since it would look too small.
fn answer(footprint: &Footprint) -> Document {
    let reach = ByPhase::of(footprint, Surface::Syscall);
    let (all, workload) = (reach.distinct(None), reach.distinct(Some(Phase::Workload)));
    if all == 0 || describe::failure(footprint).is_some() {
        return Document::default();
    }
    let bound = if footprint.is_complete() { "" } else { "At least " };
    let share = match all == workload {
        true => String::new(),
        false => format!(", {} of them during the workload", number(workload)),
    };
    let syscalls = plural(all, "distinct syscall");
    Block::Lead(format!("{bound}{syscalls} reached the host kernel{share}.")).into()
}

pub(super) fn unobserved_line<'a>(all: impl IntoIterator<Item = &'a Unobserved>) -> Option<String> {
    Unobserved::briefly(all).map(|surfaces| format!("{surfaces} (-v says why)"))
}

impl Unobserved {
    /// The reasons behind the line `not observed`. It is empty if everything was observed.
    pub fn explain<'a>(all: impl IntoIterator<Item = &'a Unobserved>) -> Document {
        let reasons = describe::unobserved(all);
        let heading =
            (!reasons.is_empty()).then(|| Block::Heading("What was not observed, and why".into()));
        heading.into_iter().chain(reasons.into_iter().map(Block::Remark)).collect()
    }
}

fn headline(footprint: &Footprint) -> Block {
    let distinct = |fact: fn(&Run) -> Option<String>| {
        some_of(footprint.runs().filter_map(fact).collect::<BTreeSet<_>>(), 3)
    };
    let runs = footprint.runs().len();
    let sandboxes = footprint.runs().map(Run::sandbox_count).max().unwrap_or(0);
    let elapsed = footprint.runs().map(|run| run.elapsed.0).fold(0, u64::saturating_add);
    let settings = footprint
        .runs()
        .flat_map(|run| run.sandboxes.values())
        .map(|sandbox| join(&sandbox.settings, " "));
    let facts = [
        subject(footprint),
        some_of(settings.filter(|all| !all.is_empty()).collect::<BTreeSet<_>>(), 3),
        distinct(|run| Some(format!("scenario {}", run.header.scenario.as_ref()?))),
        if sandboxes > 1 { format!("{sandboxes} sandboxes") } else { String::new() },
        if runs > 1 { plural(runs, "run") } else { String::new() },
        duration(Millis(elapsed)),
        distinct(|run| {
            Some(format!("{} mode", Some(run.header.mode).filter(|&mode| mode != Mode::Default)?))
        }),
        distinct(|run| {
            Some(format!("exit status {}", run.trailer.as_ref()?.status.filter(|&code| code != 0)?))
        }),
        distinct(|run| Some(format!("kernel {}", run.header.host.kernel))),
    ];
    Block::Facts(facts.into_iter().filter(|fact| !fact.is_empty()).collect())
}

fn gaps(footprint: &Footprint) -> Vec<String> {
    let mut runs_with = BTreeMap::<_, usize>::new();
    footprint.gaps().for_each(|gap| *runs_with.entry(gap).or_default() += 1);
    let line = |(gap, runs)| match footprint.runs().len() {
        1 => Gap::to_string(gap),
        all => format!("{gap}; in {runs} of {all} runs"),
    };
    // The gravest kinds come last in their enum.
    runs_with.into_iter().rev().map(line).collect()
}

fn stopped_threads(footprint: &Footprint) -> Vec<String> {
    let mut alike = BTreeMap::new();
    for refusal in footprint.runs().flat_map(|run| &run.refusals) {
        if refusal.action.stops_thread() {
            let call = (&refusal.syscall, refusal.abi, &refusal.detail);
            alike.entry((refusal.action, &refusal.thread, call)).or_insert((refusal, 0)).1 += 1;
        }
    }
    let line = |(first, times): (&Refusal, u64)| match times {
        1 => first.describe(),
        _ => format!("{}; {} more like it", first.describe(), number(times - 1)),
    };
    alike.into_values().map(line).collect()
}

fn inferences(footprint: &Footprint) -> Vec<String> {
    let sandboxes = || footprint.runs().flat_map(|run| run.sandboxes.values());
    let phases = sandboxes().any(|sandbox| sandbox.phases == PhaseSource::Inferred);
    let roles = sandboxes().any(|sandbox| sandbox.roles_inferred);
    [
        phases.then_some(
            "where set-up ends, from the runtime's calls; a guest's boot counts as workload",
        ),
        roles.then_some("roles, from namespaces and names, since the sandbox was already running"),
    ]
    .into_iter()
    .flatten()
    .map(String::from)
    .collect()
}

fn roles(footprint: &Footprint) -> Document {
    let all = ByPhase::of(footprint, Surface::Syscall);
    let mut roles = ByPhase::of_roles(footprint);
    if roles.is_empty() {
        return Document::paragraph("No syscall was seen to reach the host kernel.");
    }
    let left_out = roles.len().saturating_sub(MOST_ROLES);
    if left_out > 0 {
        let guests = guests(footprint);
        roles.sort_by_key(|(role, reach)| Reverse((guests.contains(role), reach.events(None))));
        roles.truncate(MOST_ROLES);
    }
    let mut phases: Vec<_> = Phase::VARIANTS.iter().copied().map(Some).chain([None]).collect();
    if all.phases().eq([Phase::Workload]) {
        phases = vec![Some(Phase::Workload)];
    }
    let headings = phases.iter().flat_map(|phase| [phase.map_or("all", Into::into), "calls"]);
    let headings = headings.map(|heading| (heading, Align::Right));
    let mut table = Table::new([("role", Align::Left)].into_iter().chain(headings)).indented(2);
    let mut add = |label: &str, reach: &ByPhase| {
        let cells = phases.iter().flat_map(|&phase| match reach.events(phase) {
            0 => ["-".to_owned(), String::new()],
            calls @ ..10_000_000 => [number(reach.distinct(phase)), number(calls)],
            calls => [number(reach.distinct(phase)), compact(calls)],
        });
        table.row([label.to_owned()].into_iter().chain(cells));
    };
    roles.iter().for_each(|(role, reach)| add(role, reach));
    if roles.len() > 1 {
        add("all roles", &all);
    }
    let mut text = String::from("Distinct syscalls and number of calls, by role and phase");
    if footprint.runs().len() > 1 {
        text += ", over all runs";
    }
    if !footprint.is_complete() {
        text += " (at least)";
    }
    let more = (left_out > 0).then(|| {
        Block::Remark(format!(
            "and {}; `show --by role` lists them all",
            plural(left_out, "quieter role")
        ))
    });
    Document::of_table(text, table).and(more)
}

/// The calls that the table leaves out, and the other surfaces.
fn beside_the_table(footprint: &Footprint) -> Document {
    let mut table = Table::labelled();
    let with = |outcome| footprint.rows().filter(move |(row, _)| row.outcome == outcome);
    let calls = |outcome| with(outcome).map(|(_, count)| count).fold(0, u64::saturating_add);
    if let count @ 1.. = calls(Outcome::Refused) {
        let names: BTreeSet<_> = with(Outcome::Refused).map(|(row, _)| row.call()).collect();
        let names = some_of(names, MOST_LINES);
        table.row(["refused", &format!("{} stopped by seccomp: {names}", plural(count, "call"))]);
    }
    if let count @ 1.. = calls(Outcome::Intercepted) {
        let fate = "handled by the runtime itself, and never run by the host kernel";
        table.row(["intercepted", &format!("{} {fate}", plural(count, "call"))]);
    }
    for &surface in Surface::VARIANTS {
        let reach = ByPhase::of(footprint, surface);
        if surface == Surface::Syscall || reach.events(None) == 0 {
            continue;
        }
        let mut text = plural(reach.distinct(None), nouns(surface).0);
        if !reach.phases().eq([Phase::Workload]) {
            text += &format!(", {} in the workload", number(reach.distinct(Some(Phase::Workload))));
        }
        table.row([surface.to_string(), text]);
    }
    table.into()
}
