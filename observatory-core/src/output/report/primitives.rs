//! The primitives: one table for several runtimes, and the evidence for one.

use std::collections::{BTreeMap, BTreeSet};

use observatory_common::protocol::PROBES;
use observatory_support::{
    document::{Align, Cell, Document, Table, Tone},
    phrase::join,
};
use strum::VariantArray;

use super::reach;
use crate::{
    footprint::{Footprint, Run},
    model::{Primitive, PrimitiveVerdict, Text},
};

/// Each probe's results, one for each run that made it.
struct Results(BTreeMap<Text, Vec<Primitive>>);

impl Results {
    fn of(footprint: &Footprint) -> Self {
        let mut results = BTreeMap::<_, Vec<_>>::new();
        for primitive in footprint.runs().flat_map(Run::primitives) {
            results.entry(primitive.result.name.clone()).or_default().push(primitive);
        }
        Self(results)
    }

    fn runs(&self, probe: &str) -> impl Iterator<Item = &Primitive> {
        self.0.get(probe).into_iter().flatten()
    }

    /// Where runs disagree, it has every answer.
    fn cell<T: Ord + ToString>(&self, probe: &str, part: impl Fn(&Primitive) -> T) -> String {
        let answers: BTreeSet<_> = self.runs(probe).map(part).collect();
        join(answers.iter().map(T::to_string), "/")
    }

    /// The colour of the widest verdict of any run.
    fn tone(&self, probe: &str) -> Option<Tone> {
        self.runs(probe).map(|it| it.verdict).min().and_then(tone)
    }

    fn count(&self, test: impl Fn(&Primitive) -> bool) -> usize {
        self.0.values().filter(|runs| runs.iter().any(&test)).count()
    }
}

fn tone(verdict: PrimitiveVerdict) -> Option<Tone> {
    match verdict {
        PrimitiveVerdict::Direct => Some(Tone::Alarm),
        PrimitiveVerdict::HostRefused | PrimitiveVerdict::Relayed => Some(Tone::Bad),
        PrimitiveVerdict::Filtered | PrimitiveVerdict::Contained => Some(Tone::Good),
        PrimitiveVerdict::Absent | PrimitiveVerdict::Unknown | PrimitiveVerdict::Skipped => None,
    }
}

fn meaning(verdict: PrimitiveVerdict) -> &'static str {
    match verdict {
        PrimitiveVerdict::Direct => "works, and the guest's own call ran in the host kernel",
        PrimitiveVerdict::HostRefused => "fails, but only after host kernel code ran",
        PrimitiveVerdict::Filtered => "fails: seccomp stopped it first",
        PrimitiveVerdict::Relayed => "the host served that kind of call on the guest's behalf",
        PrimitiveVerdict::Contained => "works, and the host saw no such call",
        PrimitiveVerdict::Absent => "fails, and the host saw no such call",
        PrimitiveVerdict::Unknown => "the recording missed events that would decide it",
        PrimitiveVerdict::Skipped => "not run: it could load a host module (--allow-module-load)",
    }
}

impl Primitive {
    /// A column for each runtime that made probes. It is empty if none did.
    pub fn side_by_side(footprints: &[(&str, &Footprint)]) -> Document {
        let columns: Vec<_> = footprints
            .iter()
            .map(|&(name, footprint)| (name, Results::of(footprint)))
            .filter(|(_, results)| !results.0.is_empty())
            .collect();
        if columns.is_empty() {
            return Document::default();
        }
        let headings = ["primitive"].into_iter().chain(columns.iter().map(|&(name, _)| name));
        let mut table = Table::new(headings.map(|heading| (heading, Align::Left))).indented(2);
        let mut add = |label: &str, cell: &dyn Fn(&Results) -> Cell| {
            let cells = columns.iter().map(|(_, results)| cell(results));
            table.row([Cell::new(label)].into_iter().chain(cells));
        };
        // Beyond three columns there is no room for the guest's errno.
        let roomy = columns.len() <= 3;
        for probe in
            PROBES.iter().filter(|&&probe| columns.iter().any(|(_, it)| it.0.contains_key(probe)))
        {
            add(probe, &|results| {
                let verdict = results.cell(probe, |it| it.verdict);
                let guest = results.cell(probe, |it| it.result.guest.clone());
                let text = if roomy && guest != verdict {
                    format!("{verdict:12}  {guest}")
                } else {
                    verdict
                };
                Cell::toned(text, results.tone(probe))
            });
        }
        add("", &|_| Cell::default());
        let share = |results: &Results, count| format!("{count} of {}", results.0.len());
        add("succeed in the guest", &|it| {
            share(it, it.count(|primitive| primitive.result.works)).into()
        });
        add("reach the host", &|it| {
            use PrimitiveVerdict::{Direct, HostRefused, Relayed, Skipped, Unknown};
            let reached = it.count(|it| matches!(it.verdict, Direct | HostRefused | Relayed));
            let unsure = it.count(|it| matches!(it.verdict, Unknown | Skipped));
            format!("{}{}", if unsure > 0 { "≥ " } else { "" }, share(it, reached)).into()
        });

        let mut legend = Table::labelled().indented(2);
        for &verdict in PrimitiveVerdict::VARIANTS {
            if columns.iter().any(|(_, results)| results.count(|it| it.verdict == verdict) > 0) {
                legend.line(Cell::toned(verdict, tone(verdict)), meaning(verdict));
            }
        }
        let result = if roomy { ", and the result that the guest got" } else { "" };
        let heading = format!("Primitives: whether each kernel feature reaches the host{result}");
        Document::of_parts([Document::of_table(heading, table), legend.into()])
    }
}

impl Footprint {
    /// Each probe with the host's evidence or, with no probes, what the sandbox left open.
    pub fn primitives(&self) -> Document {
        let results = Results::of(self);
        if results.0.is_empty() {
            return reach::document(self);
        }
        let headings = ["primitive", "guest", "verdict", "on the host"];
        let mut table = Table::new(headings.map(|heading| (heading, Align::Left))).indented(2);
        for probe in PROBES.into_iter().filter(|&probe| results.0.contains_key(probe)) {
            let rows = results.runs(probe).flat_map(|primitive| &primitive.evidence);
            let evidence: BTreeSet<_> =
                rows.map(|row| format!("{} {} {}", row.role, row.call(), ending(row))).collect();
            let notes: BTreeSet<_> = results.runs(probe).flat_map(|it| &it.result.note).collect();
            let notes = notes.into_iter().map(|note| format!("({note})"));
            table.row([
                Cell::new(probe),
                results.cell(probe, |it| it.result.guest.clone()).into(),
                Cell::toned(results.cell(probe, |it| it.verdict), results.tone(probe)),
                join([join(evidence, "; ")].into_iter().chain(notes), " ").trim().into(),
            ]);
        }
        Document::of_table(
            "Primitives: kernel features that the guest tried, and what the host saw",
            table,
        )
    }
}

fn ending(row: &crate::model::Row) -> String {
    match &row.errno {
        Some(errno) if row.action.is_none() => errno.to_string(),
        _ => row.outcome.to_string(),
    }
}
