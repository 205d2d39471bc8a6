//! Folds the records of one run.

use std::collections::{BTreeMap, VecDeque};

use anyhow::{Context, Result, bail, ensure};

use super::{Latency, Tree};
use crate::{
    files::recording::{LatencyCount, PhaseMark, Record, RowId, Tick, Trailer},
    model::{
        Confinement, FilterStack, Gap, GapKind, GuestResult, Header, Leak, Millis, PhaseSource,
        Refusal, Row, Sandbox, SandboxId, StackId, StepResult, Surface, TaskEvent,
    },
};

/// The most rows in one run. A recorder stays far below it.
pub const MAX_ROWS: usize = 2_000_000;
const KEPT_TASK_EVENTS: usize = 1024;

/// All that is known of one row.
#[derive(Clone, Debug, PartialEq)]
pub struct Sighting {
    pub row: Row,
    /// Events that have ended.
    pub count: u64,
    /// Calls that have not returned. They join `count` when the run ends.
    pub in_flight: u64,
    /// The tick in which it was first counted.
    pub first_seen: Millis,
    pub latency: Latency,
}

/// One run, whole or so far.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub header: Header,
    pub sandboxes: BTreeMap<SandboxId, Sandbox>,
    pub phases: Vec<PhaseMark>,
    pub tree: Tree,
    /// The latest changes to the tree, oldest first.
    pub task_events: VecDeque<TaskEvent>,
    pub stacks: BTreeMap<StackId, FilterStack>,
    pub refusals: Vec<Refusal>,
    pub steps: Vec<StepResult>,
    pub probes: Vec<GuestResult>,
    pub leaks: Vec<Leak>,
    pub trailer: Option<Trailer>,
    /// The time of the last tick.
    pub elapsed: Millis,
    sightings: Vec<Sighting>,
    in_flight: Vec<RowId>,
    confinement: BTreeMap<SandboxId, Vec<Confinement>>,
    /// Keyed by the gap without its count.
    gaps: BTreeMap<Gap, Gap>,
    records: u64,
    closed: bool,
}

impl Run {
    pub fn new(header: Header) -> Self {
        Self {
            header,
            sandboxes: BTreeMap::new(),
            phases: Vec::new(),
            tree: Tree::default(),
            task_events: VecDeque::new(),
            stacks: BTreeMap::new(),
            refusals: Vec::new(),
            steps: Vec::new(),
            probes: Vec::new(),
            leaks: Vec::new(),
            trailer: None,
            elapsed: Millis::default(),
            sightings: Vec::new(),
            in_flight: Vec::new(),
            confinement: BTreeMap::new(),
            gaps: BTreeMap::new(),
            records: 0,
            closed: false,
        }
    }

    /// Folds in the next record. It fails only on a record that no recorder writes.
    pub fn apply(&mut self, record: Record) -> Result<()> {
        ensure!(!self.closed, "a record follows the end of its run; the file is damaged");
        self.records += 1;
        match record {
            Record::Header(_) => bail!("a second header is inside a run"),
            Record::Sandbox(sandbox) => drop(self.sandboxes.insert(sandbox.id, sandbox)),
            Record::SandboxEnd { at, sandbox } => {
                self.sandboxes.entry(sandbox).and_modify(|sandbox| sandbox.ended = Some(at));
            }
            Record::Row(row) => self.define(row)?,
            Record::Tick(tick) => self.count(tick)?,
            Record::Phase(mark) => self.phases.push(mark),
            Record::Task(event) => self.follow(event),
            Record::Unlisted { threads } => self.tree.leave_out(threads),
            Record::Stack { id, filters } => drop(self.stacks.insert(id, filters)),
            Record::Confinement { sandbox, groups } => {
                drop(self.confinement.insert(sandbox, groups))
            }
            Record::Refusal(refusal) => self.refusals.push(refusal),
            Record::Step(step) => self.steps.push(step),
            Record::Probe(result) => self.probes.push(result),
            Record::Leak(leak) => self.leaks.push(leak),
            Record::Gap(gap) => self.add_gap(gap),
            Record::Trailer(trailer) => {
                self.elapsed = trailer.at;
                self.trailer = Some(trailer);
                self.close();
            }
        }
        Ok(())
    }

    /// Every row with its count. Calls in flight are left out until the run ends.
    pub fn rows(&self) -> impl Iterator<Item = (&Row, u64)> {
        self.sightings.iter().filter(|seen| seen.count > 0).map(|seen| (&seen.row, seen.count))
    }

    /// Indexed by [`RowId`]. A row that was only ever in flight has a count of 0.
    pub fn sightings(&self) -> &[Sighting] {
        &self.sightings
    }

    /// Each role's threads, grouped by the filters and privileges last in force.
    pub fn confinement(&self) -> impl Iterator<Item = &Confinement> {
        self.confinement.values().flatten()
    }

    pub fn gaps(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.values()
    }

    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty()
    }

    pub fn observes(&self, surface: Surface) -> bool {
        self.header.observed.contains(&surface)
    }

    /// The first sandbox, which under `run` is the only one.
    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes.values().next()
    }

    pub fn phase_source(&self) -> PhaseSource {
        self.sandbox().map_or(PhaseSource::None, |sandbox| sandbox.phases)
    }

    /// How many records were folded in: it grows whenever anything changes.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// No more records will come: calls in flight become unfinished, and a missing trailer a gap.
    pub fn close(&mut self) {
        if std::mem::replace(&mut self.closed, true) {
            return;
        }
        for id in std::mem::take(&mut self.in_flight) {
            let seen = &mut self.sightings[id.0 as usize];
            seen.count = seen.count.saturating_add(std::mem::take(&mut seen.in_flight));
        }
        if self.trailer.is_none() {
            let why =
                "the file ends early: the recorder was killed or still runs, or the disk was full";
            self.add_gap(Gap::new(GapKind::CutFile, why));
        }
    }

    fn define(&mut self, row: Row) -> Result<()> {
        ensure!(
            self.sightings.len() < MAX_ROWS,
            "the run has more than the limit of {MAX_ROWS} rows"
        );
        let (first_seen, latency) = (self.elapsed, Latency::default());
        self.sightings.push(Sighting { row, count: 0, in_flight: 0, first_seen, latency });
        Ok(())
    }

    fn sighting(&mut self, id: RowId) -> Result<&mut Sighting> {
        self.sightings.get_mut(id.0 as usize).with_context(|| {
            format!("a tick counts row {}, which is not defined; the file is damaged", id.0)
        })
    }

    fn count(&mut self, tick: Tick) -> Result<()> {
        self.elapsed = tick.at;
        for (id, count) in tick.counts {
            let seen = self.sighting(id)?;
            if seen.count == 0 {
                seen.first_seen = tick.at;
            }
            seen.count = seen.count.saturating_add(count);
        }
        for LatencyCount(id, nanos, count) in tick.latencies {
            self.sighting(id)?.latency.record(nanos, count);
        }
        if let Some(snapshot) = tick.in_flight {
            for id in std::mem::take(&mut self.in_flight) {
                self.sighting(id)?.in_flight = 0;
            }
            for (id, count) in snapshot {
                self.sighting(id)?.in_flight = count;
                self.in_flight.push(id);
            }
        }
        Ok(())
    }

    fn follow(&mut self, event: TaskEvent) {
        self.tree.apply(&event);
        if self.task_events.len() == KEPT_TASK_EVENTS {
            self.task_events.pop_front();
        }
        self.task_events.push_back(event);
    }

    fn add_gap(&mut self, gap: Gap) {
        let added = gap.count;
        self.gaps
            .entry(Gap { count: None, ..gap.clone() })
            .and_modify(|kept| kept.count = kept.count.zip(added).map(|(a, b)| a.saturating_add(b)))
            .or_insert(gap);
    }
}
