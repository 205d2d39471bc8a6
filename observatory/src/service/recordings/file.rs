//! One recording. Its times count from its own start, and it defines rows and filters when it needs
//! them.

use std::collections::{BTreeMap, HashSet};

use observatory_core::{
    files::{LatencyCount, Record, RowId, Tick, Trailer},
    model::{Gap, GapKind, Header, Millis, Phase, Row, RunId, SandboxId, StackId},
};

use super::budget::{Budgets, COUNT_BYTES, Room, cost};
use crate::service::living::Living;

/// How often the counts of a sandbox with a tight budget are written.
const HELD_TIME: Millis = Millis(60_000);
pub(crate) const OVER_BUDGET: &str = "the sandbox used up its share of --max-size";

/// What a sandbox's budget has kept out of the file so far.
#[derive(Default)]
struct Held {
    counts: BTreeMap<RowId, u64>,
    latencies: BTreeMap<(RowId, u64), u64>,
    /// Task events, filters and refusals. Unlike counts, they are gone.
    left_out: u64,
}

pub(crate) struct Recording {
    pub start: Millis,
    /// The file's own id for each row of the run, in the order of the run's ids.
    rows: Vec<(RowId, RowId)>,
    next_row: u32,
    stacks: HashSet<StackId>,
    held: BTreeMap<SandboxId, Held>,
    released: Millis,
    pub unwritten: Vec<Record>,
}

impl Recording {
    pub(crate) fn start(living: &Living, budgets: &mut Budgets) -> Self {
        let start = living.elapsed;
        let header = Header {
            run: RunId::random(),
            started: living.time(start),
            ..living.run.header.clone()
        };
        let mut file = Self {
            start,
            rows: Vec::new(),
            next_row: 0,
            stacks: HashSet::new(),
            held: BTreeMap::new(),
            released: start,
            unwritten: vec![Record::Header(header)],
        };
        for record in living.run.unfold() {
            if !matches!(record, Record::Header(_) | Record::Tick(_)) {
                file.add(record, living, budgets);
            }
        }
        let why = "the sandbox was already running when this file began";
        file.add_gap_of_each(living, GapKind::LateAttach, Phase::Setup, why);
        // It has the writer flush, so that the file holds all of this before it gets its name.
        file.unwritten.push(Record::Tick(Tick::default()));
        file
    }

    /// The last records of a file that another will follow.
    pub(crate) fn close(mut self, living: &Living, budgets: &mut Budgets) -> Vec<Record> {
        self.release_all(living, budgets);
        let why = "the sandbox was still running when this file ended";
        self.add_gap_of_each(living, GapKind::Interrupted, Phase::Teardown, why);
        self.unwritten
            .push(Record::Trailer(Trailer { at: self.since(living.elapsed), status: None }));
        self.unwritten
    }

    pub(crate) fn add(&mut self, mut record: Record, living: &Living, budgets: &mut Budgets) {
        match &mut record {
            Record::Row(_) | Record::Stack { .. } => return,
            Record::Tick(tick) => {
                // A call in flight would count as unfinished here, and again in the file where it returns.
                tick.in_flight = None;
                self.release_due(living, budgets);
                self.hold(tick, living, budgets);
                self.renumber(tick, living, budgets);
            }
            Record::Trailer(trailer) => {
                let mut last = Tick {
                    at: trailer.at,
                    in_flight: Some(living.in_flight.clone()),
                    ..Tick::default()
                };
                self.release_all(living, budgets);
                self.renumber(&mut last, living, budgets);
                self.unwritten.push(Record::Tick(last));
                trailer.at = self.since(trailer.at);
            }
            Record::Sandbox(sandbox) => sandbox.started = sandbox.started.map(|at| self.since(at)),
            Record::SandboxEnd { at, sandbox } => {
                self.release(*sandbox, living, budgets);
                *at = self.since(*at);
                // Rows of ended sandboxes are dropped in bulk, once they are half of all.
                if self.rows.len() > 2 * living.row_count() {
                    self.rows.retain(|&(id, _)| living.row(id).is_some());
                }
            }
            Record::Phase(mark) => mark.at = self.since(mark.at),
            Record::Task(event) => event.at = self.since(event.at),
            Record::Refusal(refusal) => refusal.at = self.since(refusal.at),
            _ => {}
        }
        let Some(sandbox) = record.sandbox().filter(|_| cost(&record) > 0) else {
            return self.unwritten.push(record);
        };
        let groups =
            if let Record::Confinement { groups, .. } = &record { &groups[..] } else { &[] };
        for id in groups.iter().filter_map(|group| group.stack) {
            if let Some(filters) = living.stack(id).filter(|_| !self.stacks.contains(&id)) {
                let stack = Record::Stack { id, filters: filters.clone() };
                if !self.add_within_budget(sandbox, stack, living, budgets) {
                    return;
                }
                self.stacks.insert(id);
            }
        }
        self.add_within_budget(sandbox, record, living, budgets);
    }

    /// Returns whether the sandbox could afford the record.
    fn add_within_budget(
        &mut self,
        sandbox: SandboxId,
        record: Record,
        living: &Living,
        budgets: &mut Budgets,
    ) -> bool {
        let has_room = budgets.room(sandbox, living.elapsed) != Room::Spent;
        if has_room {
            budgets.spend(sandbox, cost(&record), living.elapsed);
            self.unwritten.push(record);
        } else {
            budgets.note_loss(sandbox);
            self.held.entry(sandbox).or_default().left_out += 1;
        }
        has_room
    }

    /// Takes the counts of the sandboxes whose budget is tight out of the tick, and charges the rest.
    fn hold(&mut self, tick: &mut Tick, living: &Living, budgets: &mut Budgets) {
        tick.counts.retain(|&(id, count)| {
            let held = self.admit(id, living, budgets);
            held.map(|held| *held.counts.entry(id).or_default() += count).is_none()
        });
        tick.latencies.retain(|&LatencyCount(id, nanos, count)| {
            let held = self.admit(id, living, budgets);
            held.map(|held| *held.latencies.entry((id, nanos)).or_default() += count).is_none()
        });
    }

    /// Makes ready to write one count of this row now, or else returns where it is to wait.
    fn admit(&mut self, id: RowId, living: &Living, budgets: &mut Budgets) -> Option<&mut Held> {
        let (sandbox, _) = living.row(id)?;
        if budgets.room(sandbox, living.elapsed) != Room::Ample {
            return Some(self.held.entry(sandbox).or_default());
        }
        budgets.spend(sandbox, COUNT_BYTES, living.elapsed);
        self.own_id(id, living, budgets);
        None
    }

    fn release_due(&mut self, living: &Living, budgets: &mut Budgets) {
        if living.elapsed.0 >= self.released.0 + HELD_TIME.0 {
            self.released = living.elapsed;
            for sandbox in Vec::from_iter(self.held.keys().copied()) {
                if budgets.room(sandbox, living.elapsed) != Room::Spent {
                    self.release(sandbox, living, budgets);
                }
            }
        }
    }

    pub(crate) fn release_all(&mut self, living: &Living, budgets: &mut Budgets) {
        while let Some((&sandbox, _)) = self.held.first_key_value() {
            self.release(sandbox, living, budgets);
        }
    }

    /// Writes a sandbox's held counts, and a gap for all that it cannot afford.
    fn release(&mut self, sandbox: SandboxId, living: &Living, budgets: &mut Budgets) {
        let Some(held) = self.held.remove(&sandbox) else { return };
        let (mut tick, mut lost) = (Tick { at: self.since(living.elapsed), ..Tick::default() }, 0);
        for (id, count) in held.counts {
            match self.own_id(id, living, budgets) {
                Some(own) => tick.counts.push((own, count)),
                None => lost += count,
            }
        }
        for ((id, nanos), count) in held.latencies {
            let own = self.own_id(id, living, budgets);
            tick.latencies.extend(own.map(|own| LatencyCount(own, nanos, count)));
        }
        let entries = tick.counts.len() + tick.latencies.len();
        budgets.spend(sandbox, entries * COUNT_BYTES, living.elapsed);
        self.unwritten.push(Record::Tick(tick));
        for (kind, count) in [(GapKind::LostCounts, lost), (GapKind::LostEvents, held.left_out)] {
            let gap =
                Gap { sandbox: Some(sandbox), count: Some(count), ..Gap::new(kind, OVER_BUDGET) };
            self.unwritten.extend((count > 0).then_some(Record::Gap(gap)));
        }
    }

    fn add_gap_of_each(&mut self, living: &Living, kind: GapKind, phase: Phase, why: &str) {
        let gap = Gap { phase: Some(phase), ..Gap::new(kind, why) };
        let of = |&id: &SandboxId| Record::Gap(Gap { sandbox: Some(id), ..gap.clone() });
        self.unwritten.extend(living.sandboxes.keys().map(of));
    }

    fn since(&self, at: Millis) -> Millis {
        Millis(at.0.saturating_sub(self.start.0))
    }

    fn renumber(&mut self, tick: &mut Tick, living: &Living, budgets: &mut Budgets) {
        tick.at = self.since(tick.at);
        tick.renumber(|id| self.own_id(id, living, budgets));
    }

    /// Defines the row if the file lacks it. `None` if its sandbox cannot afford that.
    fn own_id(&mut self, id: RowId, living: &Living, budgets: &mut Budgets) -> Option<RowId> {
        let place = match self.rows.binary_search_by_key(&id, |it| it.0) {
            Ok(known) => return Some(self.rows[known].1),
            Err(place) => place,
        };
        let ((sandbox, row), own) = (living.row(id)?, RowId(self.next_row));
        if budgets.room(sandbox, living.elapsed) == Room::Spent {
            budgets.note_loss(sandbox);
            return None;
        }
        let row = Record::Row(Row { sandbox, ..row.clone() });
        budgets.spend(sandbox, cost(&row), living.elapsed);
        self.unwritten.push(row);
        self.rows.insert(place, (id, own));
        self.next_row += 1;
        Some(own)
    }
}
