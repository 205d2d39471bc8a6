//! How long calls took.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

/// Durations in nanoseconds. Each is the upper edge of its bucket, at most 6.25% too high.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    /// Sparse, since a footprint has one of these for every row.
    /// Boxed, since most rows have none, and a run can have millions of rows.
    #[expect(clippy::box_collection)]
    buckets: Option<Box<BTreeMap<u64, u64>>>,
}

impl Latency {
    /// Adds `count` calls that each took `nanos`.
    pub fn record(&mut self, nanos: u64, count: u64) {
        let total = self.buckets.get_or_insert_default().entry(nanos).or_default();
        *total = total.saturating_add(count);
    }

    pub(super) fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.buckets.iter().flat_map(|it| it.iter()).map(|(&nanos, &count)| (nanos, count))
    }

    /// Adds all the calls of another histogram.
    pub fn add(&mut self, other: &Self) {
        other.buckets().for_each(|(nanos, count)| self.record(nanos, count));
    }

    /// The 50th and 99th percentiles and the maximum, or `None` if no call was timed.
    pub fn p50_p99_max(&self) -> Option<[u64; 3]> {
        let max = *self.buckets.as_ref()?.last_key_value()?.0;
        let mut histogram = Histogram::<u64>::new_with_max(max.clamp(2, u64::MAX / 2), 3).ok()?;
        for (nanos, count) in self.buckets() {
            histogram.saturating_record_n(nanos, count);
        }
        let at = |quantile| histogram.value_at_quantile(quantile).min(max);
        Some([at(0.5), at(0.99), max])
    }
}
