//! What the guest could learn about the host.

use std::collections::{BTreeMap, BTreeSet};

use observatory_support::{
    document::{Align, Cell, Document, Table, Tone},
    phrase::join,
};

use crate::{
    footprint::Footprint,
    model::{Leak, LeakVerdict},
};

impl Footprint {
    /// The reads under their verdicts, the leaks first. Empty if the scenario made none.
    pub fn leaks(&self) -> Document {
        Leak::listing(self.runs().flat_map(|run| &run.leaks))
    }
}

impl Leak {
    /// A column for each runtime that made the reads. It is empty if none did.
    pub fn side_by_side(footprints: &[(&str, &Footprint)]) -> Document {
        let leaks = |footprint| Footprint::runs(footprint).flat_map(|run| &run.leaks);
        let columns: Vec<_> =
            footprints.iter().filter(|(_, it)| leaks(it).next().is_some()).collect();
        let headings = ["read"].into_iter().chain(columns.iter().map(|(name, _)| *name));
        let mut table = Table::new(headings.map(|heading| (heading, Align::Left))).indented(2);
        let mut listed = BTreeSet::new();
        let reads = columns.iter().flat_map(|(_, footprint)| leaks(footprint));
        for probe in reads.filter(|leak| listed.insert(&leak.name)) {
            let cells = columns.iter().map(|(_, footprint)| {
                let answers = leaks(footprint).filter(|leak| leak.name == probe.name);
                let verdicts = BTreeSet::from_iter(answers.map(|leak| leak.verdict));
                Cell::toned(join(&verdicts, "/"), verdicts.first().copied().and_then(tone))
            });
            table.row([Cell::new(&probe.name)].into_iter().chain(cells));
        }
        match columns[..] {
            [] => Document::default(),
            [(_, only)] => only.leaks(),
            _ => Document::of_table("Leaks: whether the guest reads the host's own value", table),
        }
    }

    /// A line for each leak probe.
    pub fn listing<'a>(leaks: impl IntoIterator<Item = &'a Leak>) -> Document {
        let mut verdicts = BTreeMap::<LeakVerdict, BTreeMap<&str, &Leak>>::new();
        for leak in leaks {
            verdicts.entry(leak.verdict).or_default().insert(&leak.name, leak);
        }
        let reads: BTreeSet<_> = verdicts.values().flat_map(BTreeMap::keys).collect();
        if reads.is_empty() {
            return Document::default();
        }
        let leaked = verdicts.get(&LeakVerdict::Leaked).map_or(0, BTreeMap::len);
        let mut table = Table::new([("", Align::Left); 2]).indented(2);
        for (verdict, leaks) in &verdicts {
            // A value is there only if the user asked for it, and a doubt needs its reason.
            let remark = |leak: &Leak| {
                leak.value.clone().or(leak.why.clone().filter(|_| *verdict == LeakVerdict::Unknown))
            };
            let mut by_remark = BTreeMap::<_, Vec<_>>::new();
            leaks
                .values()
                .for_each(|leak| by_remark.entry(remark(leak)).or_default().push(&leak.name));
            for (index, (remark, names)) in by_remark.into_iter().enumerate() {
                let line =
                    join([join(names, " ")].into_iter().chain(remark.map(|r| r.to_string())), ": ");
                table.line(
                    Cell::toned(if index == 0 { verdict.into() } else { "" }, tone(*verdict)),
                    line,
                );
            }
        }
        Document::of_table(
            format!("Leaks: {leaked} of {} reads gave the host's own value", reads.len()),
            table,
        )
    }
}

fn tone(verdict: LeakVerdict) -> Option<Tone> {
    match verdict {
        LeakVerdict::Leaked => Some(Tone::Alarm),
        LeakVerdict::Synthetic => Some(Tone::Good),
        LeakVerdict::Absent | LeakVerdict::Unknown => None,
    }
}
