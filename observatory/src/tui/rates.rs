//! How fast things happen, worked out from a run's counts at successive ticks.

use std::collections::{BTreeMap, VecDeque};

use observatory_core::{
    footprint::Run,
    model::{Millis, Role, Surface},
};

/// A rate is the mean over about this many milliseconds.
const WINDOW: u64 = 1000;
/// A bar of a sparkline spans one tick in a short run, and grows to [`WINDOW`] in a long one.
const SHORTEST_BAR: u64 = 250;
const BARS: u64 = 60;
/// How far back anything here looks.
pub const MEMORY: Millis = Millis(BARS * WINDOW);
/// Short of a full cell, so that the lines of neighbouring rows stay apart.
const LEVELS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];

/// Values over time, oldest first.
type Series<T> = VecDeque<(u64, T)>;

#[derive(Default)]
pub struct Rates {
    /// The count of every row.
    rows: Series<Vec<u64>>,
    /// Each role's syscalls so far.
    roles: Series<BTreeMap<Role, u64>>,
}

impl Rates {
    pub fn sample(&mut self, run: &Run) {
        if self.rows.is_empty() && run.elapsed.0 <= WINDOW {
            // Every run starts from nothing.
            self.rows.push_back(Default::default());
            self.roles.push_back(Default::default());
        }
        let mut roles = BTreeMap::<Role, u64>::new();
        for (row, count) in run.rows().filter(|(row, _)| row.surface == Surface::Syscall) {
            let total = roles.entry(row.role.clone()).or_default();
            *total = total.saturating_add(count);
        }
        let counts = run.sightings().iter().map(|seen| seen.count).collect();
        append(&mut self.rows, (run.elapsed.0, counts), WINDOW);
        append(&mut self.roles, (run.elapsed.0, roles), MEMORY.0);
    }

    /// Events a second, summed over the rows with these indices into [`Run::sightings`].
    pub fn of(&self, rows: impl IntoIterator<Item = usize>) -> u64 {
        let Some(((then, before), (now, after))) = self.rows.front().zip(self.rows.back()) else {
            return 0;
        };
        let count = |counts: &[u64], row: usize| counts.get(row).copied().unwrap_or(0);
        let grown =
            rows.into_iter().map(|row| count(after, row).saturating_sub(count(before, row)));
        let events = grown.fold(0, u64::saturating_add);
        // Rounded up, so that a rare event does not read as none.
        events.saturating_mul(1000).div_ceil(now.saturating_sub(*then).max(1))
    }

    /// A role's syscalls over time, scaled to its own peak. A blank is a time with none.
    pub fn sparkline(&self, role: &Role) -> String {
        let Some(((first, _), (now, _))) = self.roles.front().zip(self.roles.back()) else {
            return String::new();
        };
        let span = now.saturating_sub(*first);
        let step = (span / BARS).clamp(SHORTEST_BAR, WINDOW);
        let edges = (0..=span.div_ceil(step).min(BARS)).rev();
        let totals: Vec<u64> =
            edges.map(|bar| self.total_at(role, now.saturating_sub(bar * step))).collect();
        let calls = || totals.windows(2).map(|pair| pair[1].saturating_sub(pair[0]));
        let peak = calls().max().unwrap_or(0);
        let level = |calls: u64| LEVELS.get(usize::try_from(scale(6, calls, peak)).ok()?).copied();
        calls().map(|calls| level(calls).filter(|_| calls > 0).unwrap_or(' ')).collect()
    }

    /// Ticks come at uneven times, so a total between two of them is interpolated.
    fn total_at(&self, role: &Role, at: u64) -> u64 {
        let next = self.roles.partition_point(|(time, _)| *time < at).min(self.roles.len() - 1);
        let [(start, low), (end, high)] = [next.saturating_sub(1), next].map(|index| {
            let (time, totals) = &self.roles[index];
            (*time, totals.get(role).copied().unwrap_or(0))
        });
        low + scale(high.saturating_sub(low), at.saturating_sub(start), end.saturating_sub(start))
    }
}

/// `value` times `part / whole`, and never more than `value`.
pub fn scale(value: u64, part: u64, whole: u64) -> u64 {
    let scaled = u128::from(value) * u128::from(part) / u128::from(whole.max(1));
    u64::try_from(scaled).unwrap_or(value).min(value)
}

/// Adds a sample, and drops those that are not needed to look `span` back from it.
fn append<T>(series: &mut Series<T>, sample: (u64, T), span: u64) {
    let now = sample.0;
    // Ticks crowd together at phase marks; one sample a moment is enough, and bounds the memory.
    if series.len() >= 2 && now.saturating_sub(series[series.len() - 2].0) < SHORTEST_BAR / 2 {
        series.pop_back();
    }
    series.push_back(sample);
    while series.get(1).is_some_and(|(time, _)| time.saturating_add(span) <= now) {
        series.pop_front();
    }
}

#[cfg(test)]
mod tests {
    use observatory_core::{
        files::recording::{Record, RowId, Tick},
        model::Row,
    };

    use super::*;
    use crate::tui::tests::sample;

    fn after(ticks: &[(u64, u64)]) -> Rates {
        let (mut run, mut rates) = (Run::new(sample::header("a")), Rates::default());
        run.apply(Record::Row(Row::new("vmm", Surface::Syscall, "read"))).unwrap();
        for &(at, count) in ticks {
            let tick = Tick { at: Millis(at), counts: vec![(RowId(0), count)], ..Tick::default() };
            run.apply(Record::Tick(tick)).unwrap();
            rates.sample(&run);
        }
        rates
    }

    #[test]
    fn a_rate_covers_the_last_second_only() {
        assert_eq!(after(&[(250, 100)]).of([0]), 400);
        assert_eq!(after(&[(500, 9000), (1000, 10), (1500, 20)]).of([0]), 30);
        assert_eq!(after(&[(500, 9000), (1000, 0), (1500, 0)]).of([0]), 0);
    }

    #[test]
    fn a_sparkline_spreads_a_long_tick_and_leaves_idle_time_blank() {
        let rates = after(&[(250, 700), (500, 0), (1000, 600), (1250, 1)]);
        assert_eq!(rates.sparkline(&"vmm".into()), "▇ ▃▃▁");
    }
}
