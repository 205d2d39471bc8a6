//! What is known of the sandboxes that run now. Unlike a run it keeps no counts, and forgets a sandbox
//! as it ends, so its size does not grow with time.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem::discriminant,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use observatory_core::{
    files::recording::{Record, RowId},
    model::{FilterStack, Header, Millis, Row, Sandbox, SandboxId, StackId, TaskChange, TaskEvent},
};

use super::event::Named;

/// Filters that no sandbox has are kept up to this size, since the collector sends each only once. It
/// forgets them itself at a quarter of this.
const MAX_UNUSED_INSTRUCTIONS: usize = 2 << 20;
/// Filters that no sandbox has any more are looked for when this many sandboxes have ended.
const ENDS_PER_SWEEP: u64 = 64;
/// The host's clock counts as set when it differs from ours by this much.
const CLOCK_STEP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct LivingSandbox {
    /// `None` for the tasks outside any sandbox, and for a moment after a late attach.
    pub description: Option<Sandbox>,
    pub tasks: BTreeMap<u64, TaskEvent>,
    /// The last record of each kind that replaces the one before, as a phase or a confinement does.
    pub latest: Vec<Record>,
    rows: usize,
}

pub struct Living {
    pub header: Header,
    /// When the run began, on a clock that cannot be set.
    began: Instant,
    /// As [`LivingSandbox::latest`], for the run as a whole.
    pub latest: Vec<Record>,
    pub sandboxes: BTreeMap<SandboxId, LivingSandbox>,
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
    pub fn new(header: Header, began: Instant) -> Self {
        Self {
            header,
            began,
            latest: Vec::new(),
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

    pub fn time(&self, at: Millis) -> Timestamp {
        self.header.started.checked_add(Duration::from(at)).unwrap_or(Timestamp::MAX)
    }

    /// Keeps [`Self::time`] on the host's clock after that was set, or the host has slept.
    pub fn follow_clock(&mut self) {
        let Ok(started) = Timestamp::now().checked_sub(self.began.elapsed()) else { return };
        if started.duration_since(self.header.started).unsigned_abs() > CLOCK_STEP {
            self.header.started = started;
        }
    }

    pub fn description(&self, id: SandboxId) -> Option<&Sandbox> {
        self.sandboxes.get(&id)?.description.as_ref()
    }

    pub fn named(&self, id: SandboxId) -> Named {
        Named::new(id, self.description(id))
    }

    /// A row's sandbox, and the rest of it.
    pub fn row(&self, id: RowId) -> Option<(SandboxId, &Row)> {
        let (_, sandbox, row) = &self.rows[self.rows.binary_search_by_key(&id, |it| it.0).ok()?];
        Some((*sandbox, row))
    }

    /// Whether the run has nearly used up its row ids, as it can in weeks of constant starts.
    pub fn is_out_of_ids(&self) -> bool {
        self.next_row > u32::MAX - (1 << 24)
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn stack(&self, id: StackId) -> Option<&FilterStack> {
        self.stacks.get(&id).map(|(stack, _)| stack)
    }

    pub fn apply(&mut self, record: &Record) {
        match record {
            Record::Sandbox(sandbox) => self.entry(sandbox.id).description = Some(sandbox.clone()),
            Record::Row(row) => self.define(row),
            Record::Tick(tick) => {
                self.elapsed = tick.at;
                if let Some(calls) = &tick.in_flight {
                    self.in_flight.clone_from(calls);
                }
            }
            Record::Task(event) => self.follow(event),
            Record::Stack { id, filters } => {
                _ = self.stacks.insert(*id, (filters.clone(), self.ends))
            }
            Record::Header(_)
            | Record::Gap(_)
            | Record::SandboxEnd { .. }
            | Record::Refusal(_)
            | Record::Unlisted { .. }
            | Record::Trailer(_) => {}
            _ => self.replace(record),
        }
    }

    pub fn forget(&mut self, id: SandboxId) {
        let Some(sandbox) = self.sandboxes.remove(&id) else { return };
        self.ended_rows += sandbox.rows;
        if self.ended_rows > self.rows.len() / 4 {
            self.rows.retain(|(_, sandbox, _)| self.sandboxes.contains_key(sandbox));
            self.shared.retain(|row| Arc::strong_count(row) > 1);
            self.ended_rows = 0;
        }
        self.ends += 1;
        self.touch_stacks(stacks_of(&sandbox.latest).collect());
        if self.ends.is_multiple_of(ENDS_PER_SWEEP) {
            self.sweep_stacks();
        }
    }

    fn entry(&mut self, id: SandboxId) -> &mut LivingSandbox {
        self.sandboxes.entry(id).or_default()
    }

    fn define(&mut self, row: &Row) {
        let (id, rest) = (RowId(self.next_row), Row { sandbox: SandboxId::OUTSIDE, ..row.clone() });
        self.next_row += 1;
        let rest = self.shared.get(&rest).cloned().unwrap_or_else(|| Arc::new(rest));
        self.shared.insert(rest.clone());
        self.rows.push((id, row.sandbox, rest));
        self.entry(row.sandbox).rows += 1;
    }

    fn follow(&mut self, event: &TaskEvent) {
        // A task that opens a sandbox leaves those outside any.
        let outside = self.sandboxes.get_mut(&SandboxId::OUTSIDE);
        let moved = outside.and_then(|outside| outside.tasks.remove(&event.serial));
        let sandbox = self.entry(event.sandbox);
        let before = moved.or_else(|| sandbox.tasks.remove(&event.serial));
        if event.change != TaskChange::Exit {
            let command = event.command.clone().or_else(|| before?.command);
            sandbox.tasks.insert(event.serial, TaskEvent { command, ..event.clone() });
        }
    }

    fn replace(&mut self, record: &Record) {
        let latest = match record.sandbox() {
            None => &mut self.latest,
            Some(id) if id == SandboxId::OUTSIDE || matches!(record, Record::Phase(_)) => {
                &mut self.entry(id).latest
            }
            // What is found out on other threads may come after the sandbox has ended.
            Some(id) => match self.sandboxes.get_mut(&id) {
                Some(sandbox) => &mut sandbox.latest,
                None => return,
            },
        };
        latest.retain(|earlier| discriminant(earlier) != discriminant(record));
        latest.push(record.clone());
    }

    fn touch_stacks(&mut self, ids: Vec<StackId>) {
        for id in ids {
            self.stacks.entry(id).and_modify(|(_, used)| *used = self.ends);
        }
    }

    fn sweep_stacks(&mut self) {
        let in_use = self.sandboxes.values().flat_map(|sandbox| stacks_of(&sandbox.latest));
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

/// The filters that these records refer to.
pub fn stacks_of(records: &[Record]) -> impl Iterator<Item = StackId> {
    let groups = records.iter().flat_map(|record| match record {
        Record::Confinement { groups, .. } => groups.as_slice(),
        _ => &[],
    });
    groups.filter_map(|group| group.stack)
}
