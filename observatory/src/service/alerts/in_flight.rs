//! Holds back the rows of calls that a snapshot caught in flight. Most return a moment later, and are
//! then reported with their real outcome.

use std::collections::{BTreeMap, HashSet};

use observatory_capture::session::{Caller, SNAPSHOT_INTERVAL};
use observatory_core::{
    files::{RowId, Tick},
    model::{Millis, Row, SandboxId},
};

/// A little longer than the time between two snapshots.
const PATIENCE: Millis = Millis(SNAPSHOT_INTERVAL.0 + 100);

struct Held {
    row: Row,
    caller: Option<Caller>,
    /// Since when every snapshot has had it.
    since: Option<Millis>,
}

#[derive(Default)]
pub(crate) struct InFlight(BTreeMap<RowId, Held>);

impl InFlight {
    pub(crate) fn hold(&mut self, id: RowId, row: Row, caller: Option<Caller>) {
        self.0.insert(id, Held { row, caller, since: None });
    }

    /// Takes the calls whose task died in them, and those that last. `snapshot` is the latest one.
    pub(crate) fn take_unfinished(
        &mut self,
        tick: &Tick,
        snapshot: &[(RowId, u64)],
    ) -> Vec<(Row, Option<Caller>)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let counted = tick.counts.iter().filter_map(|(id, _)| self.0.remove(id));
        let mut unfinished = Vec::from_iter(counted);
        let in_flight = HashSet::<RowId>::from_iter(snapshot.iter().map(|it| it.0));
        let lasting = self.0.extract_if(.., |id, held| {
            held.since = in_flight.contains(id).then(|| held.since.unwrap_or(tick.at));
            held.since.is_some_and(|since| tick.at.0 >= since.0 + PATIENCE.0)
        });
        unfinished.extend(lasting.map(|(_, held)| held));
        unfinished.into_iter().map(|held| (held.row, held.caller)).collect()
    }

    /// Takes the calls of the last snapshot, since no other will follow.
    pub(crate) fn close(&mut self) -> Vec<(Row, Option<Caller>)> {
        let last = std::mem::take(&mut self.0).into_values().filter(|held| held.since.is_some());
        last.map(|held| (held.row, held.caller)).collect()
    }

    pub(crate) fn forget(&mut self, sandbox: SandboxId) {
        self.0.retain(|_, held| held.row.sandbox != sandbox);
    }
}
