//! The risks of a footprint's sandboxes and their guests' risky acts, with which a report opens.

use std::collections::{BTreeMap, BTreeSet};

use observatory_support::{
    document::{Cell, Document, Table, Tone},
    phrase::some_of,
};

use crate::{analysis::SandboxLabel, footprint::Footprint, model::Outcome};

const MOST_LINES: usize = 6;

pub(super) fn document(footprint: &Footprint) -> Document {
    let (mut risks, mut acts) =
        (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::<_, BTreeSet<_>>::new());
    for run in footprint.runs() {
        for &id in run.sandboxes.keys() {
            for risk in run.risks(id) {
                risks
                    .entry((!risk.gives_the_host(), risk))
                    .or_default()
                    .insert(SandboxLabel::of(run, id));
            }
        }
        for (row, _) in run.rows() {
            if let Some(interface) = row.risky_act(run.sandboxes.get(&row.sandbox)) {
                let how = match row.outcome {
                    Outcome::Intercepted => "tried, and caught by the runtime",
                    Outcome::Refused => "tried, and refused by seccomp",
                    Outcome::Error => "tried, and failed",
                    Outcome::Entered => "tried, with no outcome recorded",
                    Outcome::Ok | Outcome::Unfinished => "used",
                };
                acts.entry((!row.outcome.reached_kernel(), row.outcome == Outcome::Error, how))
                    .or_default()
                    .insert(&interface.name);
            }
        }
    }
    let names_sandboxes = footprint.runs().any(|run| run.sandboxes.len() > 1);
    let mut table = Table::labelled();
    for ((is_mild, risk), sandboxes) in risks.iter().take(MOST_LINES) {
        let whose = names_sandboxes.then(|| format!("{}: ", some_of(sandboxes, 3)));
        let label = Cell::toned("risk", if *is_mild { Tone::Bad } else { Tone::Alarm });
        table.line(label, format!("{}{risk}", whose.unwrap_or_default()));
    }
    if let more @ 1.. = risks.len().saturating_sub(MOST_LINES) {
        table.row(["", &format!("and {more} more; `exposure` has them all")]);
    }
    for ((.., how), interfaces) in acts {
        table
            .line(Cell::toned("risky", Tone::Alarm), format!("{how}: {}", some_of(interfaces, 12)));
    }
    table.into()
}
