//! Gathers rows into items: one thing that one role touched, in any phase and with any outcome.

use std::{cell::Cell, collections::HashMap};

use observatory_core::{
    analysis as item,
    footprint::{Latency, RowStats, Run},
    model::{Millis, Outcome, Phase, Row},
};

/// Names an item within its run. Ids count up in the order in which items appear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ItemId(usize);

/// Which rows make each item. Rows are only ever added to a run, so each is looked at once.
#[derive(Default)]
pub(crate) struct Index {
    ids: HashMap<item::Item, usize>,
    groups: Vec<Group>,
    rows: usize,
}

#[derive(Default)]
struct Group {
    /// Indices into [`Run::sightings`].
    members: Vec<usize>,
    /// Percentiles are slow to compute, so they are kept until the phase asked for or the count changes.
    latency: Cell<Option<(Question, Percentiles)>>,
}

/// The phase that was asked for, and the count at the time.
type Question = (Option<Phase>, u64);

/// The p50, p99 and maximum, in nanoseconds, if any call was timed.
type Percentiles = Option<[u64; 3]>;

/// What "new" is measured against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Since {
    /// The run has no set-up and no mark, so nothing stands out.
    Nothing,
    Setup,
    /// The user's mark: when it was set, and how many rows the run had then.
    Mark(Millis, usize),
}

impl Index {
    pub(crate) fn catch_up(&mut self, run: &Run) {
        for (index, RowStats { row, .. }) in run.sightings().iter().enumerate().skip(self.rows) {
            let next = self.groups.len();
            let id = *self.ids.entry(item::Item::of(row).in_any_phase()).or_insert(next);
            self.groups.resize_with(next.max(id + 1), Group::default);
            self.groups[id].members.push(index);
        }
        self.rows = run.sightings().len();
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ItemId> + use<> {
        (0..self.groups.len()).map(ItemId)
    }

    /// The item as seen in `phase`, or in all of them; `None` if nothing of it was seen there.
    pub(crate) fn item<'a>(
        &'a self,
        id: ItemId,
        run: &'a Run,
        phase: Option<Phase>,
        since: Since,
    ) -> Option<Item<'a>> {
        let (group, all) = (self.groups.get(id.0)?, run.sightings());
        let mut item =
            Item { id, row: &all[group.members[0]].row, novelty: None, group, all, phase };
        item.sightings().next()?;
        item.novelty = item.find_novelty(since);
        Some(item)
    }
}

pub(crate) struct Item<'a> {
    pub id: ItemId,
    /// One of its rows, for the role, surface, name, ABI and detail that they share.
    pub row: &'a Row,
    /// The row that made it new, if it is new.
    pub novelty: Option<&'a RowStats>,
    group: &'a Group,
    all: &'a [RowStats],
    phase: Option<Phase>,
}

impl<'a> Item<'a> {
    pub(crate) fn indices(&self) -> impl Iterator<Item = usize> {
        self.group.members.iter().copied().filter(|&index| {
            let seen = &self.all[index];
            happened(seen) && self.phase.is_none_or(|phase| phase == seen.row.phase)
        })
    }

    pub(crate) fn sightings(&self) -> impl Iterator<Item = &'a RowStats> {
        self.indices().map(|index| &self.all[index])
    }

    pub(crate) fn count(&self) -> u64 {
        self.sightings().map(|seen| seen.count).fold(0, u64::saturating_add)
    }

    pub(crate) fn reached_kernel(&self) -> bool {
        self.sightings().any(|seen| seen.row.outcome.reached_kernel())
    }

    pub(crate) fn latency(&self) -> Percentiles {
        let state = (self.phase, self.count());
        if let Some((_, kept)) = self.group.latency.get().filter(|(then, _)| *then == state) {
            return kept;
        }
        let mut latency = Latency::default();
        self.sightings().for_each(|seen| latency.add(&seen.latency));
        let percentiles = latency.p50_p99_max();
        self.group.latency.set(Some((state, percentiles)));
        percentiles
    }

    /// An item is new the first time it is refused, and the first time it reaches the kernel, even if
    /// the other has happened before. An intercepted call never touches the host, so it is never new.
    fn find_novelty(&self, since: Since) -> Option<&'a RowStats> {
        let is_old = |index: usize| match since {
            Since::Nothing => true,
            Since::Setup => self.all[index].row.phase == Phase::Setup,
            Since::Mark(_, rows) => index < rows,
        };
        // Teardown differs from set-up in every run, so it counts only when asked for.
        let counts = |row: &Row| match (since, self.phase) {
            (Since::Setup, None) => row.phase == Phase::Workload,
            _ => true,
        };
        let refused = |outcome: Outcome| outcome == Outcome::Refused;
        [refused, Outcome::reached_kernel].into_iter().find_map(|is_of_kind| {
            let of_kind = |index: &usize| is_of_kind(self.all[*index].row.outcome);
            if self.group.members.iter().copied().filter(of_kind).any(is_old) {
                return None;
            }
            let recent = self.indices().filter(of_kind).map(|index| &self.all[index]);
            recent.filter(|seen| counts(&seen.row)).min_by_key(|seen| seen.first_seen)
        })
    }
}

fn happened(seen: &RowStats) -> bool {
    seen.count > 0 || seen.in_flight > 0
}
