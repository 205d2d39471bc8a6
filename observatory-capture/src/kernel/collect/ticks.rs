//! Adds counts up into ticks, at a rate that a sandbox cannot raise without end.

use std::collections::BTreeMap;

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

    /// Over budget, a tick holds only rows that are new; the other counts wait for a later one.
    pub fn take(&mut self, at: Millis, is_last: bool) -> Tick {
        let entries = self.counts.len() + self.latencies.len();
        let whole = self.allowance.spend(entries as u64, at) || is_last;
        let first = if whole { RowId(0) } else { self.first_unwritten };
        let counts: Vec<_> = self.counts.split_off(&first).into_iter().collect();
        if let Some((last, _)) = counts.last() {
            self.first_unwritten = self.first_unwritten.max(RowId(last.0 + 1));
        }
        let latencies = self.latencies.split_off(&(first, 0)).into_iter();
        let in_flight = (whole && std::mem::take(&mut self.in_flight_changed))
            .then(|| self.in_flight.iter().map(|(&row, &count)| (row, count)).collect());
        let latencies =
            latencies.map(|((row, nanos), count)| LatencyCount(row, nanos, count)).collect();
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
        assert_eq!(ticks.take(Millis(500), true).counts, [(RowId(0), 7)]);
    }
}
