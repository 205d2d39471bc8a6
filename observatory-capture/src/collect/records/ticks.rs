//! Adds counts up into ticks, at a rate that a sandbox cannot raise without end.

use std::collections::BTreeMap;

use observatory_core::{
    files::{LatencyCount, RowId, Tick},
    model::{Millis, SandboxId},
};

use super::output::Allowance;

/// One sandbox's entries in ticks: about 10 bytes each. Ordinary work needs a few hundred a second.
const OWN_ENTRIES: Allowance = Allowance::new(1_000_000, 4_000);
/// The entries of all sandboxes together. A sandbox that floods leaves a third to the others.
const ALL_ENTRIES: Allowance = Allowance::new(1_500_000, 6_000);

/// What one sandbox has counted that is in no tick yet.
struct Unwritten {
    counts: BTreeMap<RowId, u64>,
    latencies: BTreeMap<(RowId, u64), u64>,
    allowance: Allowance,
}

pub(crate) struct Ticks {
    sandboxes: BTreeMap<SandboxId, Unwritten>,
    in_flight: BTreeMap<(RowId, SandboxId), u64>,
    in_flight_changed: bool,
    /// What each sandbox starts with.
    own_allowance: Allowance,
    allowance: Allowance,
    /// Rows from this id on have not been in a tick.
    first_unwritten: RowId,
}

impl Ticks {
    pub(crate) fn new() -> Self {
        Self {
            sandboxes: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            in_flight_changed: false,
            own_allowance: OWN_ENTRIES,
            allowance: ALL_ENTRIES,
            first_unwritten: RowId(0),
        }
    }

    pub(crate) fn add(&mut self, sandbox: SandboxId, row: RowId, count: u64, nanos: Option<u64>) {
        let own = self.sandboxes.entry(sandbox).or_insert_with(|| Unwritten {
            counts: BTreeMap::new(),
            latencies: BTreeMap::new(),
            allowance: self.own_allowance,
        });
        *own.counts.entry(row).or_default() += count;
        if let Some(nanos) = nanos {
            *own.latencies.entry((row, nanos)).or_default() += count;
        }
    }

    pub(crate) fn set_in_flight(&mut self, calls: BTreeMap<(RowId, SandboxId), u64>) {
        self.in_flight_changed |= calls != self.in_flight;
        self.in_flight = calls;
    }

    /// A sandbox that is over budget has only its new rows in the tick, and its other counts wait for a
    /// later one. The sandboxes that have `ended`, which come in order, have all of theirs.
    pub(crate) fn take(&mut self, at: Millis, ended: &[SandboxId], is_last: bool) -> Tick {
        let has_ended = |sandbox: &SandboxId| ended.binary_search(sandbox).is_ok();
        let (has_room, mut tick) = (self.allowance.spend(0, at), Tick { at, ..Tick::default() });
        for (id, own) in &mut self.sandboxes {
            let entries = (own.counts.len() + own.latencies.len()) as u64;
            let is_whole = is_last || has_ended(id) || has_room && own.allowance.spend(entries, at);
            if is_whole {
                self.allowance.spend(entries, at);
            }
            let is_due = |row: &RowId| is_whole || *row >= self.first_unwritten;
            tick.counts.extend(own.counts.extract_if(.., |row, _| is_due(row)));
            let latencies = own.latencies.extract_if(.., |(row, _), _| is_due(row));
            tick.latencies
                .extend(latencies.map(|((row, nanos), count)| LatencyCount(row, nanos, count)));
        }
        self.sandboxes.retain(|id, _| !has_ended(id));
        tick.counts.sort_unstable();
        if let Some((last, _)) = tick.counts.last() {
            self.first_unwritten = self.first_unwritten.max(RowId(last.0 + 1));
        }
        self.in_flight_changed |=
            self.in_flight.extract_if(.., |(_, sandbox), _| has_ended(sandbox)).count() > 0;
        if (has_room || is_last || !ended.is_empty()) && std::mem::take(&mut self.in_flight_changed)
        {
            tick.in_flight =
                Some(self.in_flight.iter().map(|(&(row, _), &count)| (row, count)).collect());
        }
        tick
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_budget_new_rows_show_at_once_and_no_count_is_lost() {
        let (mut ticks, one) =
            (Ticks { own_allowance: Allowance::new(1, 0), ..Ticks::new() }, SandboxId(1));
        ticks.add(one, RowId(0), 5, None);
        assert_eq!(ticks.take(Millis(0), &[], false).counts, [(RowId(0), 5)]);
        ticks.add(one, RowId(0), 7, None);
        ticks.add(one, RowId(1), 1, None);
        assert_eq!(ticks.take(Millis(250), &[], false).counts, [(RowId(1), 1)]);
        ticks.add(one, RowId(1), 2, None);
        assert_eq!(ticks.take(Millis(500), &[one], false).counts, [(RowId(0), 7), (RowId(1), 2)]);
    }

    #[test]
    fn a_flood_of_entries_delays_no_count_of_a_hundred_neighbours() {
        const NEIGHBOURS: u32 = 100;
        let (mut ticks, mut flood_was_delayed) = (Ticks::new(), false);
        for quarter in 0..30 {
            (0..NEIGHBOURS).for_each(|id| ticks.add(SandboxId(id), RowId(id), 1, None));
            for nanos in 0..60_000 {
                ticks.add(SandboxId(NEIGHBOURS), RowId(NEIGHBOURS), 1, Some(nanos + quarter));
            }
            let tick = ticks.take(Millis(quarter * 250), &[], false);
            assert!(
                tick.counts.starts_with(&Vec::from_iter((0..NEIGHBOURS).map(|id| (RowId(id), 1))))
            );
            flood_was_delayed |= tick.latencies.is_empty();
        }
        assert!(flood_was_delayed);
    }
}
