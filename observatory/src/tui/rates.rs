//! How fast things happen, worked out from a run's counts at successive ticks.

use std::collections::{BTreeMap, VecDeque};

use observatory_core::{
    files::Tick,
    footprint::Run,
    model::{Millis, Role, Surface},
};

/// A rate is the mean over about this many milliseconds.
const WINDOW: u64 = 1000;
/// A bar of a sparkline spans one tick in a short run, and grows to [`WINDOW`] in a long one.
const SHORTEST_BAR: u64 = 250;
const BARS: u64 = 60;
/// How far back anything here looks.
const MEMORY: Millis = Millis(BARS * WINDOW);
/// Short of a full cell, so that the lines of neighbouring rows stay apart.
const LEVELS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];

/// Values over time, oldest first.
type Series<T> = VecDeque<(u64, T)>;

/// Indices into [`Run::sightings`], each with how much its count grew.
type Growth = Vec<(usize, u64)>;

#[derive(Clone, Default)]
pub(crate) struct Rates {
    /// The growth up to each sample from the one before. The first only marks the window's start.
    rows: Series<Growth>,
    /// Each row's growth within the window.
    in_window: Vec<u64>,
    /// Each role's syscalls so far.
    roles: Series<BTreeMap<Role, u64>>,
    /// Each row's count at the last [`Self::sample`], and how many rows the run had pooled away.
    sampled: (Vec<u64>, usize),
}

impl Rates {
    /// Every run starts from nothing.
    pub(crate) fn from_the_start() -> Self {
        let (rows, roles) = ([Default::default()].into(), [Default::default()].into());
        Self { rows, roles, ..Self::default() }
    }

    /// Follows a live run, of which it sees only the counts.
    pub(crate) fn sample(&mut self, run: &Run) {
        if self.rows.is_empty() && run.elapsed.0 <= WINDOW {
            *self = Self::from_the_start();
        }
        let mut roles = BTreeMap::<Role, u64>::new();
        for (row, count) in run.rows().filter(|(row, _)| row.surface == Surface::Syscall) {
            let total = roles.entry(row.role.clone()).or_default();
            *total = total.saturating_add(count);
        }
        let counts = Vec::from_iter(run.sightings().iter().map(|seen| seen.count));
        let (before, left_out) = std::mem::take(&mut self.sampled);
        if left_out != run.numbering().left_out() {
            // The rows have moved, so the window starts again.
            (self.rows, self.in_window) = Default::default();
        }
        let before = before.into_iter().chain(std::iter::repeat(0));
        let growth = counts.iter().zip(before).map(|(now, before)| now.saturating_sub(before));
        self.push(run.elapsed, growth.enumerate().filter(|(_, by)| *by > 0).collect(), roles);
        self.sampled = (counts, run.numbering().left_out());
    }

    /// Follows a replay. The cost is that of the tick, however many rows the run has.
    pub(crate) fn add(&mut self, run: &Run, tick: &Tick) {
        let mut roles = self.roles.back().map(|(_, roles)| roles.clone()).unwrap_or_default();
        let mut growth = Growth::with_capacity(tick.counts.len());
        for &(id, count) in &tick.counts {
            let Some(seen) = run.row(id) else { continue };
            growth.push((id.0 as usize, count));
            if seen.row.surface == Surface::Syscall {
                let total = roles.entry(seen.row.role.clone()).or_default();
                *total = total.saturating_add(count);
            }
        }
        self.push(tick.at, growth, roles);
    }

    fn push(&mut self, Millis(now): Millis, mut growth: Growth, roles: BTreeMap<Role, u64>) {
        if self.rows.is_empty() {
            growth.clear();
        }
        for &(row, by) in &growth {
            self.in_window.resize(self.in_window.len().max(row + 1), 0);
            self.in_window[row] = self.in_window[row].saturating_add(by);
        }
        let mut merged = pop_crowded(&mut self.rows, now).unwrap_or_default();
        merged.append(&mut growth);
        self.rows.push_back((now, merged));
        while pop_expired(&mut self.rows, now, WINDOW) {
            for (row, by) in std::mem::take(&mut self.rows[0].1) {
                self.in_window[row] = self.in_window[row].saturating_sub(by);
            }
        }
        pop_crowded(&mut self.roles, now);
        self.roles.push_back((now, roles));
        while pop_expired(&mut self.roles, now, MEMORY.0) {}
    }

    /// Events a second, summed over the rows with these indices into [`Run::sightings`].
    pub(crate) fn of(&self, rows: impl IntoIterator<Item = usize>) -> u64 {
        let Some(((then, _), (now, _))) = self.rows.front().zip(self.rows.back()) else {
            return 0;
        };
        let grown = rows.into_iter().filter_map(|row| self.in_window.get(row).copied());
        let events = grown.fold(0, u64::saturating_add);
        // Rounded up, so that a rare event does not read as none.
        events.saturating_mul(1000).div_ceil(now.saturating_sub(*then).max(1))
    }

    /// A role's syscalls over time. A blank is a time with none.
    ///
    /// The scale is the role's peak since `workload_start`, and higher bars are cut off. Start-up
    /// is often far busier than the workload, and would flatten all that follows it.
    pub(crate) fn sparkline(&self, role: &Role, workload_start: Millis) -> String {
        let Some(((first, _), (now, _))) = self.roles.front().zip(self.roles.back()) else {
            return String::new();
        };
        let span = now.saturating_sub(*first);
        let step = (span / BARS).clamp(SHORTEST_BAR, WINDOW);
        let edges = (0..=span.div_ceil(step).min(BARS)).rev();
        let edges = Vec::from_iter(edges.map(|bar| now.saturating_sub(bar * step)));
        let calls =
            |bar: &[u64]| self.total_at(role, bar[1]).saturating_sub(self.total_at(role, bar[0]));
        let working = edges.windows(2).filter(|bar| bar[0] >= workload_start.0);
        let peak = working.map(calls).max().filter(|&peak| peak > 0).unwrap_or(u64::MAX);
        bars(edges.windows(2).map(|bar| calls(bar).min(peak)))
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

/// A bar for each value, scaled to the highest. A blank is 0.
pub(crate) fn bars(values: impl Iterator<Item = u64> + Clone) -> String {
    let peak = values.clone().max().unwrap_or(0);
    let level = |value: u64| LEVELS.get(usize::try_from(scale(6, value, peak)).ok()?).copied();
    values.map(|value| level(value).filter(|_| value > 0).unwrap_or(' ')).collect()
}

/// `value` times `part / whole`, and never more than `value`.
pub(crate) fn scale(value: u64, part: u64, whole: u64) -> u64 {
    let scaled = u128::from(value) * u128::from(part) / u128::from(whole.max(1));
    u64::try_from(scaled).unwrap_or(value).min(value)
}

/// Removes the last sample if it is very close to the one before. Each change of phase adds a tick,
/// and keeping them all would let memory grow without bound.
fn pop_crowded<T>(series: &mut Series<T>, now: u64) -> Option<T> {
    let (before_last, _) = series.get(series.len().checked_sub(2)?)?;
    let is_crowded = now.saturating_sub(*before_last) < SHORTEST_BAR / 2;
    series.pop_back_if(|_| is_crowded).map(|(_, value)| value)
}

/// Drops the oldest sample if it is not needed to look `span` back from `now`, and says if it did.
fn pop_expired<T>(series: &mut Series<T>, now: u64, span: u64) -> bool {
    let is_expired = series.get(1).is_some_and(|(time, _)| time.saturating_add(span) <= now);
    series.pop_front_if(|_| is_expired).is_some()
}

#[cfg(test)]
mod tests {
    use observatory_core::{
        files::{Record, RowId, Tick},
        model::Row,
    };

    use super::*;
    use crate::tui::tests::sample;

    fn after(ticks: &[(u64, u64)]) -> Rates {
        let (mut run, mut rates) = (Run::new(sample::header("a")), Rates::default());
        run.fold(Record::Row(Row::new("vmm", Surface::Syscall, "read"))).unwrap();
        let mut replayed = Rates::from_the_start();
        for &(at, count) in ticks {
            let tick = Tick { at: Millis(at), counts: vec![(RowId(0), count)], ..Tick::default() };
            replayed.add(&run, &tick);
            run.fold(Record::Tick(tick)).unwrap();
            rates.sample(&run);
            assert_eq!((replayed.of([0]), &replayed.roles), (rates.of([0]), &rates.roles));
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
        assert_eq!(rates.sparkline(&"vmm".into(), Millis(0)), "▇ ▃▃▁");
    }

    #[test]
    fn a_busy_start_does_not_flatten_a_sparkline() {
        let rates = after(&[(250, 90_000), (500, 10), (750, 60), (1000, 30)]);
        assert_eq!(rates.sparkline(&"vmm".into(), Millis(250)), "▇▂▇▄");
    }
}
