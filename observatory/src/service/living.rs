//! What is known of the sandboxes that run now. It forgets a sandbox as it ends, so its size does not
//! grow with time.
//!
//! Core's [`Run`] folds all but rows and filters. Those are kept here in a smaller form, with no counts.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use observatory_core::{
    files::{Record, RowId},
    footprint::Run,
    model::{FilterStack, Header, Millis, Row, Sandbox, SandboxId, StackId},
};

use super::event::Named;

/// Filters that no sandbox has are kept up to this size, since the collector sends each only once. It
/// forgets them itself at a quarter of this.
const MAX_UNUSED_INSTRUCTIONS: usize = 2 << 20;
/// Filters that no sandbox has any more are looked for when this many sandboxes have ended.
const ENDS_PER_SWEEP: u64 = 64;
/// The host's clock counts as set when it differs from ours by this much.
const CLOCK_STEP: Duration = Duration::from_millis(250);

pub(crate) struct Living {
    pub run: Run,
    /// When the run began, on a clock that cannot be set.
    began: Instant,
    /// How many rows each has. A sandbox is here even if it has no description yet.
    pub sandboxes: BTreeMap<SandboxId, usize>,
    /// The time of the last tick.
    pub elapsed: Millis,
    pub in_flight: Vec<(RowId, u64)>,
    /// In the order of their ids. A thousand sandboxes have too many for a map's overhead.
    rows: Vec<(RowId, SandboxId, Arc<Row>)>,
    /// How many of `rows` are of sandboxes that have ended.
    ended_rows: usize,
    /// Rows without their sandbox. Sandboxes have most rows in common, and each is kept once.
    shared: HashSet<Arc<Row>>,
    next_row: u32,
    /// Each with the number of sandboxes that had ended when it was last in use.
    stacks: HashMap<StackId, (FilterStack, u64)>,
    ends: u64,
}

impl Living {
    pub(crate) fn new(header: Header, began: Instant) -> Self {
        Self {
            run: Run::new(header),
            began,
            sandboxes: BTreeMap::new(),
            elapsed: Millis::default(),
            in_flight: Vec::new(),
            rows: Vec::new(),
            ended_rows: 0,
            shared: HashSet::new(),
            next_row: 0,
            stacks: HashMap::new(),
            ends: 0,
        }
    }

    pub(crate) fn time(&self, at: Millis) -> Timestamp {
        self.run.header.started.checked_add(Duration::from(at)).unwrap_or(Timestamp::MAX)
    }

    /// Keeps [`Self::time`] on the host's clock after that was set, or the host has slept.
    pub(crate) fn follow_clock(&mut self) {
        let Ok(started) = Timestamp::now().checked_sub(self.began.elapsed()) else { return };
        if started.duration_since(self.run.header.started).unsigned_abs() > CLOCK_STEP {
            self.run.header.started = started;
        }
    }

    pub(crate) fn description(&self, id: SandboxId) -> Option<&Sandbox> {
        self.run.sandboxes.get(&id)
    }

    /// The sandboxes against whose baselines this one's doings are judged. A guest can open any number of
    /// plain ones, so those have no baseline or budget of their own.
    pub(crate) fn owners(&self, id: SandboxId) -> Vec<SandboxId> {
        let has_own = |it: &Sandbox| it.parent.is_none() || it.runtime != Sandbox::PROCESS;
        self.run.lineage(id).filter(|&it| self.description(it).is_none_or(has_own)).collect()
    }

    pub(crate) fn named(&self, id: SandboxId) -> Named {
        Named::new(id, self.description(id), self.run.risks(id))
    }

    /// A row's sandbox, and the rest of it.
    pub(crate) fn row(&self, id: RowId) -> Option<(SandboxId, &Row)> {
        let (_, sandbox, row) = &self.rows[self.rows.binary_search_by_key(&id, |it| it.0).ok()?];
        Some((*sandbox, row))
    }

    /// The id of the row that was applied last.
    pub(crate) fn last_row(&self) -> RowId {
        RowId(self.next_row - 1)
    }

    /// A run that holds only what confines this sandbox.
    pub(crate) fn confinement_alone(&self, id: SandboxId) -> Option<Run> {
        let (mut run, groups) = (Run::new(self.run.header.clone()), self.run.confinement_of(id));
        run.kernel.clone_from(&self.run.kernel);
        run.sandboxes.insert(id, self.description(id)?.clone());
        run.gates.extend(self.run.gates.get(&id).map(|gates| (id, gates.clone())));
        let stacks = groups.iter().filter_map(|group| group.stack);
        run.stacks.extend(stacks.filter_map(|it| Some((it, self.stack(it)?.clone()))));
        run.fold(Record::Confinement { sandbox: id, groups: groups.to_vec() }).ok()?;
        Some(run)
    }

    /// Whether the run has nearly used up its row ids, as it can in weeks of constant starts.
    pub(crate) fn is_out_of_ids(&self) -> bool {
        self.next_row > u32::MAX - (1 << 24)
    }

    pub(crate) fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn stack(&self, id: StackId) -> Option<&FilterStack> {
        self.stacks.get(&id).map(|(stack, _)| stack)
    }

    pub(crate) fn apply(&mut self, record: &Record) {
        match record {
            Record::Row(row) => self.define(row),
            Record::Tick(tick) => {
                self.elapsed = tick.at;
                if let Some(calls) = &tick.in_flight {
                    self.in_flight.clone_from(calls);
                }
            }
            Record::Stack { id, filters } => {
                _ = self.stacks.insert(*id, (filters.clone(), self.ends))
            }
            Record::Header(_)
            | Record::Gap(_)
            | Record::SandboxEnd { .. }
            | Record::Refusal(_)
            | Record::Denial { .. }
            | Record::Unlisted { .. }
            | Record::Trailer(_) => {}
            _ => self.fold(record),
        }
    }

    pub(crate) fn forget(&mut self, id: SandboxId) {
        let Some(rows) = self.sandboxes.remove(&id) else { return };
        self.ended_rows += rows;
        if self.ended_rows > self.rows.len() / 4 {
            self.rows.retain(|(_, sandbox, _)| self.sandboxes.contains_key(sandbox));
            self.shared.retain(|row| Arc::strong_count(row) > 1);
            self.ended_rows = 0;
        }
        self.ends += 1;
        let groups = self.run.confinement_of(id).iter();
        self.touch_stacks(groups.filter_map(|group| group.stack).collect());
        self.run.forget(id);
        if self.ends.is_multiple_of(ENDS_PER_SWEEP) {
            self.sweep_stacks();
        }
    }

    fn define(&mut self, row: &Row) {
        let (id, rest) = (RowId(self.next_row), Row { sandbox: SandboxId::OUTSIDE, ..row.clone() });
        self.next_row += 1;
        let rest = self.shared.get(&rest).cloned().unwrap_or_else(|| Arc::new(rest));
        self.shared.insert(rest.clone());
        self.rows.push((id, row.sandbox, rest));
        *self.sandboxes.entry(row.sandbox).or_default() += 1;
    }

    fn fold(&mut self, record: &Record) {
        if let Some(id) = record.sandbox() {
            // Gates and confinement are found out on other threads, perhaps after the sandbox ended.
            let may_be_late = matches!(
                record,
                Record::Gates { .. } | Record::View { .. } | Record::Confinement { .. }
            );
            if may_be_late && id != SandboxId::OUTSIDE && !self.sandboxes.contains_key(&id) {
                return;
            }
            self.sandboxes.entry(id).or_default();
        }
        if let Record::Phase(mark) = record {
            self.run.phases.retain(|earlier| earlier.sandbox != mark.sandbox);
        }
        // Only a header, a row, a tick or what follows a trailer can fail, and none comes here.
        let _ = self.run.fold(record.clone());
        self.run.task_events.clear();
    }

    fn touch_stacks(&mut self, ids: Vec<StackId>) {
        for id in ids {
            self.stacks.entry(id).and_modify(|(_, used)| *used = self.ends);
        }
    }

    fn sweep_stacks(&mut self) {
        let in_use = self.run.confinement().filter_map(|group| group.stack);
        self.touch_stacks(in_use.collect());
        let unused = self.stacks.iter().filter(|(_, (_, used))| *used < self.ends);
        let mut unused =
            Vec::from_iter(unused.map(|(&id, (stack, used))| (*used, id, stack.instructions())));
        unused.sort_unstable();
        let mut kept = 0;
        for (_, id, size) in unused.into_iter().rev() {
            kept += size;
            if kept > MAX_UNUSED_INSTRUCTIONS {
                self.stacks.remove(&id);
            }
        }
    }
}
