//! Folds the records of one run.

use std::collections::{BTreeMap, VecDeque};

use super::{Latency, Numbering, Tree};
use crate::{
    files::{
        Damage,
        recording::{LatencyCount, PhaseMark, Record, RowId, Tick, Trailer},
    },
    model::{
        Confinement, Denial, FilterStack, Gap, GapKind, Gates, GuestResult, Header, Kernel, Leak,
        Millis, PhaseSource, Refusal, Row, Sandbox, SandboxId, StackId, StepResult, Surface,
        TaskEvent, Text, View,
    },
};

/// The most rows that a run may have for each of its sandboxes. A recorder stays far below it.
pub(super) const MAX_ROWS: usize = 2_000_000;
const KEPT_TASK_EVENTS: usize = 1024;
const KEPT_KERNELS: usize = 16;

/// All that is known of one row.
#[derive(Clone, Debug, PartialEq)]
pub struct RowStats {
    /// What was counted.
    pub row: Row,
    /// Events that have ended.
    pub count: u64,
    /// Calls that have not returned. They join `count` when the run ends.
    pub in_flight: u64,
    /// The tick in which it was first counted.
    pub first_seen: Millis,
    /// Empty unless the run had `--latency`.
    pub latency: Latency,
}

/// The ended sandboxes of a live run, which it adds up to bound its memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Pool {
    /// Ended and still whole, oldest first.
    pub ended: VecDeque<SandboxId>,
    /// By runtime. Their ids count down from the highest, which no real sandbox reaches.
    pub stand_ins: BTreeMap<Text, SandboxId>,
    pub sandboxes: usize,
    /// The stacks that no later record will name, but that a group of threads still has.
    pub released: Vec<StackId>,
}

/// One run, whole or so far.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// How and where it was recorded.
    pub header: Header,
    /// The latest description of each sandbox.
    pub sandboxes: BTreeMap<SandboxId, Sandbox>,
    /// The start of each phase and step, in order.
    pub phases: Vec<PhaseMark>,
    /// Its threads, living and ended.
    pub tree: Tree,
    /// The latest changes to the tree, oldest first.
    pub task_events: VecDeque<TaskEvent>,
    /// The seccomp filters that its threads refer to.
    pub stacks: BTreeMap<StackId, FilterStack>,
    /// Every kill by seccomp, and the first of each other kind of refusal.
    pub refusals: Vec<Refusal>,
    /// The steps that the guest finished, in order.
    pub steps: Vec<StepResult>,
    /// What the guest saw of each probe.
    pub probes: Vec<GuestResult>,
    /// What the guest could learn about its host.
    pub leaks: Vec<Leak>,
    /// `None` in a recording of format 1.
    pub kernel: Option<Kernel>,
    /// For each sandbox, the gates of each role.
    pub gates: BTreeMap<SandboxId, Vec<Gates>>,
    /// What each sandbox has of the host's files.
    pub views: BTreeMap<SandboxId, View>,
    /// Each call that something refused, with how often.
    pub denials: BTreeMap<Denial, u64>,
    /// `None` while it runs, or if its file was cut.
    pub trailer: Option<Trailer>,
    /// The time of the last tick.
    pub elapsed: Millis,
    /// The host's settings before each change to them, with the time of the change.
    pub(crate) earlier_kernels: Vec<(Millis, Kernel)>,
    pub(super) stats: Vec<RowStats>,
    pub(super) numbering: Numbering,
    pub(super) in_flight: Vec<RowId>,
    pub(super) confinement: BTreeMap<SandboxId, Vec<Confinement>>,
    /// Keyed by the gap without its count.
    pub(super) gaps: BTreeMap<Gap, Gap>,
    pub(super) pool: Pool,
    records: u64,
    closed: bool,
}

impl Run {
    /// A run that has no records yet.
    pub fn new(header: Header) -> Self {
        // Every verdict takes the syscalls for granted, so their lack is a gap in each file of the run.
        let lacks = header
            .unobserved
            .iter()
            .filter(|it| it.surface == Surface::Syscall && it.part.is_none());
        let gaps = lacks.map(|it| Gap {
            surface: Some(it.surface),
            ..Gap::new(GapKind::WithoutSyscalls, it.why.clone())
        });
        Self {
            gaps: gaps.map(|gap| (gap.clone(), gap)).collect(),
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
            kernel: None,
            earlier_kernels: Vec::new(),
            gates: BTreeMap::new(),
            views: BTreeMap::new(),
            denials: BTreeMap::new(),
            trailer: None,
            elapsed: Millis::default(),
            stats: Vec::new(),
            numbering: Numbering::default(),
            pool: Pool::default(),
            in_flight: Vec::new(),
            confinement: BTreeMap::new(),
            records: 0,
            closed: false,
        }
    }

    /// Folds in the next record. It fails only on a record that no recorder writes.
    pub fn fold(&mut self, record: Record) -> Result<(), Damage> {
        if self.closed {
            return Err(Damage::AfterTheEnd);
        }
        self.records += 1;
        match record {
            Record::Header(_) => return Err(Damage::SecondHeader),
            Record::Sandbox(sandbox) => self.describe(sandbox),
            Record::MoreSurfaces { observed, unobserved } => {
                self.header.observed.extend(observed);
                self.header.unobserved.extend(unobserved);
            }
            Record::AttachMode(mode) => self.header.attach_mode = Some(mode),
            Record::SandboxEnd { at, sandbox } => {
                self.sandboxes.entry(sandbox).and_modify(|sandbox| sandbox.ended = Some(at));
                self.pool.ended.push_back(sandbox);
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
            Record::Kernel(kernel) => self.replace_kernel(*kernel),
            Record::Gates { sandbox, roles } => drop(self.gates.insert(sandbox, roles)),
            Record::View { sandbox, view } => drop(self.views.insert(sandbox, view)),
            Record::Denial { denial, count } => {
                let total = self.denials.entry(denial).or_default();
                *total = total.saturating_add(count);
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
        self.stats.iter().filter(|seen| seen.count > 0).map(|seen| (&seen.row, seen.count))
    }

    /// In the order of their ids. A row that was only ever in flight has a count of 0.
    ///
    /// A [`RowId`] is an index into it, until a live run pools sandboxes; [`Self::row`] always works.
    pub fn sightings(&self) -> &[RowStats] {
        &self.stats
    }

    /// The row that a tick calls by this id.
    pub fn row(&self, id: RowId) -> Option<&RowStats> {
        self.stats.get(self.numbering.position(id)?)
    }

    /// Where each row stands in [`Self::sightings`].
    pub fn numbering(&self) -> &Numbering {
        &self.numbering
    }

    /// Each role's threads, grouped by the filters and privileges last in force.
    pub fn confinement(&self) -> impl Iterator<Item = &Confinement> {
        self.confinement.values().flatten()
    }

    /// The same for one sandbox.
    pub fn confinement_of(&self, sandbox: SandboxId) -> &[Confinement] {
        self.confinement.get(&sandbox).map_or(&[], Vec::as_slice)
    }

    /// All that it lost.
    pub fn gaps(&self) -> impl Iterator<Item = &Gap> {
        self.gaps.values()
    }

    /// Whether it has no gap.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty()
    }

    /// Whether it watched this surface.
    pub fn observes(&self, surface: Surface) -> bool {
        self.header.observed.contains(&surface)
    }

    /// A sandbox, and then each that is around it, the outermost last.
    pub fn lineage(&self, id: SandboxId) -> impl Iterator<Item = SandboxId> {
        // A parent is always older, which also keeps a damaged file from leading in a circle.
        std::iter::successors(Some(id), |id| self.sandboxes.get(id)?.parent.filter(|it| it < id))
    }

    /// The first sandbox, which under `run` is the only one.
    pub fn sandbox(&self) -> Option<&Sandbox> {
        self.sandboxes.values().next()
    }

    /// How the phases of its first sandbox are known.
    pub fn phase_source(&self) -> PhaseSource {
        self.sandbox().map_or(PhaseSource::None, |sandbox| sandbox.phases)
    }

    /// From the start of the runtime to the guest's first step, in a run that `run` made.
    pub fn time_to_start(&self) -> Option<Millis> {
        let first_step = self.phases.iter().find(|mark| mark.step.is_some())?;
        Some(Millis(first_step.at.0.saturating_sub(self.phases.first()?.at.0)))
    }

    /// From the start of the guest's first step to the end of its last.
    pub fn time_of_steps(&self) -> Option<Millis> {
        let first_step = self.phases.iter().find(|mark| mark.step.is_some())?;
        Some(Millis(self.steps.last()?.at.0.saturating_sub(first_step.at.0)))
    }

    /// How many records were folded in: it grows whenever anything changes.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// Whether this copy of a run reaches further than another. A file begun in mid-run starts with
    /// all that was counted until then, so the copy that ends later has every count of the other.
    pub fn supersedes(&self, other: &Self) -> bool {
        let reach = |run: &Self| (run.elapsed, run.trailer.is_some(), run.records);
        reach(self) > reach(other)
    }

    /// Frees what is kept of an ended sandbox, apart from its rows, refusals and gaps.
    pub fn forget(&mut self, id: SandboxId) {
        self.sandboxes.remove(&id);
        self.phases.retain(|mark| mark.sandbox != id);
        self.confinement.remove(&id);
        self.gates.remove(&id);
        self.views.remove(&id);
        self.tree.forget(id);
    }

    /// No more records will come: calls in flight become unfinished, and a missing trailer a gap.
    pub fn close(&mut self) {
        if std::mem::replace(&mut self.closed, true) {
            return;
        }
        for id in std::mem::take(&mut self.in_flight) {
            if let Ok(seen) = self.row_mut(id) {
                seen.count = seen.count.saturating_add(std::mem::take(&mut seen.in_flight));
            }
        }
        if self.trailer.is_none() {
            let why =
                "the file ends early: the recorder was killed or still runs, or the disk was full";
            self.add_gap(Gap::new(GapKind::CutFile, why));
        }
    }

    fn describe(&mut self, mut sandbox: Sandbox) {
        // A description that was made before the sandbox ended may arrive after that.
        sandbox.ended = sandbox.ended.or_else(|| self.sandboxes.get(&sandbox.id)?.ended);
        self.sandboxes.insert(sandbox.id, sandbox);
    }

    fn replace_kernel(&mut self, now: Kernel) {
        // Loading a module opens nothing that was closed.
        let differs = |it: &Kernel| {
            (&it.sysctls, &it.modules.blocked) != (&now.sysctls, &now.modules.blocked)
        };
        if let Some(before) = self.kernel.take().filter(differs) {
            self.earlier_kernels.retain(|(_, it)| *it != before);
            self.earlier_kernels.push((self.elapsed, before));
            self.earlier_kernels.drain(..self.earlier_kernels.len().saturating_sub(KEPT_KERNELS));
        }
        self.kernel = Some(now);
    }

    fn define(&mut self, row: Row) -> Result<(), Damage> {
        if self.stats.len() >= MAX_ROWS.saturating_mul(self.sandboxes.len().max(1)) {
            return Err(Damage::TooManyRows(MAX_ROWS));
        }
        let (first_seen, latency) = (self.elapsed, Latency::default());
        self.stats.push(RowStats { row, count: 0, in_flight: 0, first_seen, latency });
        self.numbering.keep_next();
        Ok(())
    }

    fn row_mut(&mut self, id: RowId) -> Result<&mut RowStats, Damage> {
        let stats = self.numbering.position(id).and_then(|position| self.stats.get_mut(position));
        stats.ok_or(Damage::UndefinedRow(id.0))
    }

    fn count(&mut self, tick: Tick) -> Result<(), Damage> {
        self.elapsed = tick.at;
        for (id, count) in tick.counts {
            let seen = self.row_mut(id)?;
            if seen.count == 0 {
                seen.first_seen = tick.at;
            }
            seen.count = seen.count.saturating_add(count);
        }
        for LatencyCount(id, nanos, count) in tick.latencies {
            self.row_mut(id)?.latency.record(nanos, count);
        }
        if let Some(snapshot) = tick.in_flight {
            for id in std::mem::take(&mut self.in_flight) {
                self.row_mut(id)?.in_flight = 0;
            }
            for (id, count) in snapshot {
                self.row_mut(id)?.in_flight = count;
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

    pub(super) fn add_gap(&mut self, gap: Gap) {
        let added = gap.count;
        self.gaps
            .entry(Gap { count: None, ..gap.clone() })
            .and_modify(|kept| kept.count = kept.count.zip(added).map(|(a, b)| a.saturating_add(b)))
            .or_insert(gap);
    }
}
