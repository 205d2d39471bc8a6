//! Adds counts up into ticks, at a rate that a sandbox cannot raise without end.

use std::collections::{BTreeMap, BTreeSet};

use observatory_core::{
    files::recording::{LatencyCount, RowId, Tick},
    model::Millis,
};

use super::output::Allowance;

/// Entries in ticks: about 10 bytes each. Ordinary work needs a few hundred a second.
const ENTRIES: Allowance = Allowance::new(1_000_000, 4_000);

pub struct Ticks {
    counts: BTreeMap<RowId, u64>,
    latencies: BTreeMap<(RowId, u64), u64>,
    in_flight: BTreeMap<RowId, u64>,
    in_flight_changed: bool,
    allowance: Allowance,
    /// Rows from this id on have not been in a tick.
    first_unwritten: RowId,
    /// The rows of sandboxes that end with the next tick, whose counts cannot wait.
    ending: BTreeSet<RowId>,
}

impl Ticks {
    pub fn new() -> Self {
        Self {
            counts: BTreeMap::new(),
            latencies: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            in_flight_changed: false,
            allowance: ENTRIES,
            first_unwritten: RowId(0),
            ending: BTreeSet::new(),
        }
    }

    pub fn add(&mut self, row: RowId, count: u64, nanos: Option<u64>) {
        *self.counts.entry(row).or_default() += count;
        if let Some(nanos) = nanos {
            *self.latencies.entry((row, nanos)).or_default() += count;
        }
    }

    pub fn set_in_flight(&mut self, calls: BTreeMap<RowId, u64>) {
        self.in_flight_changed |= calls != self.in_flight;
        self.in_flight = calls;
    }

    /// The next tick must have the last of these rows.
    pub fn settle(&mut self, rows: Vec<RowId>) {
        self.ending.extend(rows);
    }

    /// Over budget, a tick holds only rows that are new or ending; the others wait for a later one.
    pub fn take(&mut self, at: Millis, is_last: bool) -> Tick {
        let entries = self.counts.len() + self.latencies.len();
        let whole = self.allowance.spend(entries as u64, at) || is_last;
        let (ending, first_new) = (std::mem::take(&mut self.ending), self.first_unwritten);
        let is_due = |row: &RowId| whole || *row >= first_new || ending.contains(row);
        let counts: Vec<_> = self.counts.extract_if(.., |row, _| is_due(row)).collect();
        if let Some((last, _)) = counts.last() {
            self.first_unwritten = self.first_unwritten.max(RowId(last.0 + 1));
        }
        let latencies = self.latencies.extract_if(.., |(row, _), _| is_due(row));
        let latencies =
            latencies.map(|((row, nanos), count)| LatencyCount(row, nanos, count)).collect();
        self.in_flight_changed |=
            self.in_flight.extract_if(.., |row, _| ending.contains(row)).count() > 0;
        let in_flight = ((whole || !ending.is_empty())
            && std::mem::take(&mut self.in_flight_changed))
        .then(|| self.in_flight.iter().map(|(&row, &count)| (row, count)).collect());
        Tick { at, counts, latencies, in_flight }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn over_budget_new_rows_show_at_once_and_no_count_is_lost() {
        let mut ticks = Ticks { allowance: Allowance::new(1, 0), ..Ticks::new() };
        ticks.add(RowId(0), 5, None);
        assert_eq!(ticks.take(Millis(0), false).counts, [(RowId(0), 5)]);
        ticks.add(RowId(0), 7, None);
        ticks.add(RowId(1), 1, None);
        assert_eq!(ticks.take(Millis(250), false).counts, [(RowId(1), 1)]);
        ticks.add(RowId(1), 2, None);
        ticks.settle(vec![RowId(1)]);
        assert_eq!(ticks.take(Millis(500), false).counts, [(RowId(1), 2)]);
        assert_eq!(ticks.take(Millis(750), true).counts, [(RowId(0), 7)]);
    }
}
