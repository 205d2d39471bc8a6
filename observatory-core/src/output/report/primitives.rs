//! The primitives: one table for several runtimes, and the evidence for one.

use std::collections::{BTreeMap, BTreeSet};

use observatory_common::protocol::PROBES;
use strum::VariantArray;

use super::{
    Align, Table, describe,
    format::{join, some_of},
    paragraph,
};
use crate::{
    analysis::primitive::{Exposure, exposure_by_sandbox, verdicts},
    footprint::Footprint,
    model::{Primitive, PrimitiveVerdict, text::Text},
};

/// Each probe's results, one for each run that made it.
struct Results(BTreeMap<Text, Vec<Primitive>>);

impl Results {
    fn of(footprint: &Footprint) -> Self {
        let mut results = BTreeMap::<_, Vec<_>>::new();
        for primitive in footprint.runs().flat_map(verdicts) {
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

    fn count(&self, test: impl Fn(&Primitive) -> bool) -> usize {
        self.0.values().filter(|runs| runs.iter().any(&test)).count()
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

/// A column for each runtime that made probes. It is empty if none did.
pub fn side_by_side(footprints: &[(&str, &Footprint)]) -> String {
    let columns: Vec<_> = footprints
        .iter()
        .map(|&(name, footprint)| (name, Results::of(footprint)))
        .filter(|(_, results)| !results.0.is_empty())
        .collect();
    if columns.is_empty() {
        return String::new();
    }
    let headings = ["primitive"].into_iter().chain(columns.iter().map(|&(name, _)| name));
    let mut table = Table::new(headings.map(|heading| (heading, Align::Left))).indented(2);
    let mut add = |label: &str, cell: &dyn Fn(&Results) -> String| {
        let cells = columns.iter().map(|(_, results)| cell(results));
        table.row([label.to_owned()].into_iter().chain(cells));
    };
    // Beyond three columns there is no room for the guest's errno.
    let roomy = columns.len() <= 3;
    for probe in
        PROBES.iter().filter(|&&probe| columns.iter().any(|(_, it)| it.0.contains_key(probe)))
    {
        add(probe, &|results| {
            let verdict = results.cell(probe, |it| it.verdict);
            let guest = results.cell(probe, |it| it.result.guest.clone());
            if roomy && guest != verdict { format!("{verdict:12}  {guest}") } else { verdict }
        });
    }
    add("", &|_| String::new());
    let share = |results: &Results, count| format!("{count} of {}", results.0.len());
    add("succeed in the guest", &|it| share(it, it.count(|primitive| primitive.result.works)));
    add("reach the host", &|it| {
        use PrimitiveVerdict::{Direct, HostRefused, Relayed, Skipped, Unknown};
        let reached = it.count(|it| matches!(it.verdict, Direct | HostRefused | Relayed));
        let unsure = it.count(|it| matches!(it.verdict, Unknown | Skipped));
        format!("{}{}", if unsure > 0 { "≥ " } else { "" }, share(it, reached))
    });

    let mut legend = Table::labelled().indented(2);
    for &verdict in PrimitiveVerdict::VARIANTS {
        if columns.iter().any(|(_, results)| results.count(|it| it.verdict == verdict) > 0) {
            legend.row([verdict.into(), meaning(verdict)]);
        }
    }
    let result = if roomy { ", and the result that the guest got" } else { "" };
    format!("Primitives: whether each kernel feature reaches the host{result}\n{table}\n{legend}")
}

/// Each probe with the host's evidence or, with no probes, what the sandbox left open.
pub fn text(footprint: &Footprint) -> String {
    let results = Results::of(footprint);
    if results.0.is_empty() {
        return without_agent(footprint);
    }
    let headings = ["primitive", "guest", "verdict", "on the host"];
    let mut table = Table::new(headings.map(|heading| (heading, Align::Left))).indented(2);
    for probe in PROBES.into_iter().filter(|&probe| results.0.contains_key(probe)) {
        let rows = results.runs(probe).flat_map(|primitive| &primitive.evidence);
        let evidence: BTreeSet<_> = rows
            .map(|row| format!("{} {} {}", row.role, describe::row(row), ending(row)))
            .collect();
        let notes: BTreeSet<_> = results.runs(probe).flat_map(|it| &it.result.note).collect();
        let notes = notes.into_iter().map(|note| format!("({note})"));
        table.row([
            probe.to_owned(),
            results.cell(probe, |it| it.result.guest.clone()),
            results.cell(probe, |it| it.verdict),
            join([join(evidence, "; ")].into_iter().chain(notes), " ").trim().to_owned(),
        ]);
    }
    format!("Primitives: kernel features that the guest tried, and what the host saw\n{table}")
}

fn ending(row: &crate::model::Row) -> String {
    match &row.errno {
        Some(errno) if row.action.is_none() => errno.to_string(),
        _ => row.outcome.to_string(),
    }
}

fn without_agent(footprint: &Footprint) -> String {
    // Sandboxes with the same answers share a table.
    let mut tables = BTreeMap::<_, BTreeSet<_>>::new();
    for exposure in footprint.runs().flat_map(exposure_by_sandbox) {
        tables.entry(exposure_table(exposure.interfaces)).or_default().insert(exposure.sandbox);
    }
    if tables.is_empty() {
        return String::new();
    }
    let mut tables = Vec::from_iter(tables);
    tables.sort_by(|(_, a), (_, b)| a.cmp(b));
    let is_one = matches!(&tables[..], [(_, sandboxes)] if sandboxes.len() == 1);
    let heading = "Primitives: kernel features that were used (touched), are allowed (open) or are refused (filtered)";
    let mut text = paragraph("", heading);
    for (table, sandboxes) in tables {
        if !is_one {
            text += &paragraph("sandbox ", &some_of(sandboxes, 8));
        }
        text += &table;
    }
    text
}

fn exposure_table(interfaces: Vec<Exposure>) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for exposure in interfaces {
        groups.entry((exposure.reach, exposure.roles)).or_default().push(exposure.name);
    }
    let mut table = Table::new([("", Align::Left); 3]).indented(2);
    for ((reach, roles), names) in groups {
        table.row([reach.to_string(), some_of(roles, 4), join(names, " ")]);
    }
    table.to_string()
}
