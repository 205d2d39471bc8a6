//! Takes what the kernel programs have counted, a tick at a time.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, atomic::Ordering::SeqCst},
};

use anyhow::Result;
use observatory_common::kernel::{Event, Key, OutcomeCode, Resource, SurfaceCode, TaskReport};
use observatory_core::{
    files::{Record, RowId},
    model::{Gap, GapKind, Mode, Row, SandboxId, StackId},
};

use super::{
    Privacy,
    counts::{Count, Counts, FirstEvent},
    focus::HeldBack,
    handle::Handle,
    names::EventNames,
    probes::{self, Probes},
    records::{
        history::{History, HistoryEntry},
        losses,
        output::Output,
        reports::Reports,
        rows::Rows,
        sandboxes::{self, LivenessCheck, NestingBudgets},
        tasks::Tasks,
        ticks::Ticks,
    },
};
use crate::{
    bpf::{AttachPlan, Btf, Clock, Observed, Programs, Scope, memory, return_freed_memory},
    rules::Rules,
};

/// A snapshot walks every task on the host, so it is taken less often than a tick.
pub(crate) const TICKS_PER_SNAPSHOT: u64 = 4;

pub(crate) struct Collector {
    probes: Probes,
    handle: Arc<Handle>,
    mode: Mode,
    counts: Counts,
    held_counts: HeldBack<Count>,
    reports: Reports,
    tasks: Tasks,
    history: History,
    out: Output,
    rows: Rows,
    ticks: Ticks,
    ticks_taken: u64,
    liveness: LivenessCheck,
    nesting: NestingBudgets,
    /// Some task's end may not have been reported, so snapshots must say who is still there.
    has_lost_exits: bool,
    logger: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
}

impl Collector {
    /// Attaches the programs. They follow nobody until [`Handle::control`] says so.
    pub(crate) fn start(
        btf: &Btf,
        mode: Mode,
        scope: &Scope,
        rules: Rules,
        privacy: Privacy,
    ) -> Result<(Self, Observed)> {
        let plan = AttachPlan::choose()?;
        let _starting = probes::Starting::new(&plan);
        if let Some(warning) = plan.warning {
            log::warn!("{warning}");
        }
        let mut programs = Programs::load(btf, mode, scope, rules.table().len(), &plan)?;
        let names = EventNames::new(btf, mode, scope, plan.tracefs.as_ref());
        let handle = Arc::new(Handle::new(&mut programs, mode, scope, rules, privacy, names)?);
        let (mut probes, observed) = Probes::attach(programs, plan, &handle, btf, mode, scope)?;
        return_freed_memory();
        // Only now, since mapped tables are resident, and would add to the peak of the start.
        let (counts, history) =
            (Counts::new(&probes.programs, scope.names_callers)?, History::default());
        let reports = Reports::new(&probes.programs, handle.clone(), history.clone())?;
        let collector = Self {
            logger: probes.programs.logger(),
            probes,
            handle,
            mode,
            counts,
            held_counts: HeldBack::default(),
            reports,
            tasks: Tasks::new(scope.names_callers),
            history,
            out: Output::default(),
            rows: Rows::default(),
            ticks: Ticks::new(),
            ticks_taken: 0,
            liveness: LivenessCheck::default(),
            nesting: NestingBudgets::default(),
            has_lost_exits: false,
        };
        Ok((collector, observed))
    }

    pub(crate) fn handle(&self) -> Arc<Handle> {
        self.handle.clone()
    }

    /// Readable when [`read_reports`](Self::read_reports) should not wait for the next tick.
    pub(crate) fn urgency(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }

    pub(crate) fn read_reports(&mut self) -> Vec<Record> {
        self.reports.read(&mut self.tasks, &mut self.out);
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        self.out.take()
    }

    /// Everything since the last tick. After the last one, the programs count no more.
    pub(crate) fn tick(&mut self, is_last: bool) -> Result<Vec<Record>> {
        let handle = self.handle.clone();
        // These are in the keys that are taken now. They may be overwritten once those are decoded.
        let strings = handle.shared.held(Resource::STRINGS);
        let mut counts =
            self.counts.take(&handle.shared, self.probes.may_be_preempted(), is_last)?;
        if self.mode == Mode::WithoutSyscalls {
            counts.retain(|count| !self.is_ordinary_call(&count.key));
        }
        let at = handle.clock.now();
        self.reports.read(&mut self.tasks, &mut self.out);
        for count @ Count { key, events, .. } in self.in_focus(counts) {
            let row = self.row(count);
            let sandbox = handle.shared.sandbox_in(key.context.sandbox());
            self.ticks.add(sandbox, row, events, key.event.nanos());
        }
        strings.give_back();
        if std::mem::take(&mut self.reports.has_new_monitor) && !is_last {
            self.probes.programs.task_list("enrol_monitors")?.read()?;
            self.probes.programs.free_loading_memory();
        }
        if is_last || self.ticks_taken.is_multiple_of(TICKS_PER_SNAPSHOT) {
            self.snapshot()?;
        }
        self.ticks_taken += 1;

        let ended = sandboxes::ended(&handle.shared, is_last);
        let out = &mut self.out;
        self.tasks.publish(&ended, is_last, at, out);
        self.reports.count_denials(&ended, is_last, at, out);
        self.nesting.charge(&handle.shared, &ended, at, out);
        self.has_lost_exits |= losses::take(&handle, out);
        self.probes.check(&handle.shared, out)?;
        out.report_losses();
        self.rows.forget(&ended);
        self.tasks.lineages.iter_mut().for_each(|lineages| lineages.forget(&ended));
        out.push(Record::Tick(self.ticks.take(at, &ended, is_last)));
        self.end(&ended, is_last);
        Ok(self.out.take())
    }

    /// The kernel programs know a risky syscall by its number alone, and most sockets are ordinary.
    fn is_ordinary_call(&self, key: &Key) -> bool {
        key.event.surface() == SurfaceCode::SYSCALL
            && !key.event.outcome().is_refusal()
            && !key.is_coarse()
            && !self.handle.decoder.row(key).interface().is_some_and(|it| it.risky)
    }

    /// The stacks of filters that no record from now on will name. Each is returned once.
    pub(crate) fn take_unused_stacks(&mut self) -> Vec<StackId> {
        self.tasks.take_unused_stacks()
    }

    fn end(&mut self, ended: &[SandboxId], is_last: bool) {
        let Handle { shared, clock, .. } = &*self.handle;
        for &sandbox in ended {
            if self.handle.descriptions.forget(sandbox) {
                let at = clock.at(shared.state(sandbox).last_left_at.load(SeqCst));
                self.out.push(Record::SandboxEnd { at, sandbox });
            }
            if !is_last {
                shared.free(sandbox);
            }
        }
        self.reports.forget(ended);
        self.held_counts.sweep(shared);
        // The function tracer's rows come late, so with it no sandbox ends before the run does.
        if !self.history.is_kept() {
            sandboxes::close_empty(shared);
        }
    }

    fn in_focus(&mut self, counts: Vec<Count>) -> Vec<Count> {
        let focus = self.handle.control.focus();
        let (mut kept, dropped) = self.held_counts.release(focus);
        if dropped > 0 {
            let why = "the awaited program did too much before it showed that it starts a sandbox";
            self.out.push(Record::Gap(Gap::new(GapKind::LostCounts, why)));
        }
        kept.extend(
            counts.into_iter().filter_map(|count| {
                self.held_counts.pass(focus, count.key.context.sandbox(), count)
            }),
        );
        kept
    }

    fn row(&mut self, Count { key, events, first }: Count) -> RowId {
        self.reports.announce(key.context.sandbox(), key.context.role(), None, &mut self.out);
        let (Handle { decoder, callers, .. }, next) = (&*self.handle, self.rows.next_id());
        let id = self.rows.id(key, events, decoder, &mut self.out);
        if let Some((first, lineages)) =
            first.zip(self.tasks.lineages.as_ref()).filter(|_| id == next)
        {
            let during = (first.call.event != Event::NONE).then(|| decoder.row(&first.call));
            callers.add(id, lineages.caller(&first, during));
        }
        id
    }

    /// Finds the calls in flight, and the filters and privileges that changed with no event.
    fn snapshot(&mut self) -> Result<()> {
        let began = Clock::kernel_time();
        self.liveness.begin(&self.handle.shared);
        // The program is loaded when first needed, which for a short command is never.
        let bytes = match self.handle.control.alive() {
            0 => Vec::new(),
            _ => {
                let tasks = self.probes.programs.task_list("snapshot")?;
                self.probes.programs.free_loading_memory();
                tasks.read()?
            }
        };
        self.reports.read(&mut self.tasks, &mut self.out);
        let (focus, mut in_flight) = (self.handle.control.focus(), BTreeMap::new());
        for task in bytes.chunks(size_of::<TaskReport>()).filter_map(memory::read::<TaskReport>) {
            self.liveness.saw(task.identity.sandbox);
            if task.is_held != 0 || !focus.takes(task.identity.sandbox) {
                continue;
            }
            self.reports.task(&task, None, &mut self.tasks, &mut self.out);
            if self.mode.sees_outcomes() && task.call.event != Event::NONE {
                let key =
                    Key { event: task.call.event.ended(OutcomeCode::UNFINISHED, 0), ..task.call };
                let sandbox = self.handle.shared.sandbox_in(key.context.sandbox());
                let TaskReport { serial, time, pid, call, .. } = task;
                let first = FirstEvent { serial, time, pid, uid: task.credentials.uid, call };
                let row = self.row(Count { key, events: 0, first: Some(first) });
                *in_flight.entry((row, sandbox)).or_default() += 1;
            }
        }
        self.ticks.set_in_flight(in_flight);
        // A snapshot lists only the tasks of our own pid namespace.
        if !self.tasks.has_foreign_tasks() {
            self.has_lost_exits |= self.liveness.end(&self.handle.shared, focus, &mut self.out);
        }
        if self.has_lost_exits {
            self.tasks.forget_unseen(began);
        }
        Ok(())
    }
}

/// For a surface that is counted elsewhere, as the kernel's functions are.
impl Collector {
    /// For whoever marks phases.
    pub(crate) fn history(&self) -> History {
        self.history.clone()
    }

    /// From now on, the history is kept until it is [taken](Self::take_history).
    pub(crate) fn keep_history(&self) {
        self.history.keep();
    }

    /// The entries since the last call, and the time up to which they are all there.
    pub(crate) fn take_history(&mut self) -> (Vec<HistoryEntry>, u64) {
        let horizon = Clock::kernel_time();
        self.reports.read(&mut self.tasks, &mut self.out);
        (self.history.take(), horizon)
    }

    /// Gives an id to a row that the kernel programs do not count. Call it once for each row.
    pub(crate) fn define(&mut self, row: Row) -> RowId {
        self.rows.define(row, &mut self.out)
    }

    /// Adds to the next tick.
    pub(crate) fn add(&mut self, sandbox: SandboxId, row: RowId, count: u64) {
        self.ticks.add(sandbox, row, count, None);
    }

    /// Adds a loss to the next tick.
    pub(crate) fn lose(&mut self, gap: Gap, count: u64) {
        self.out.lose(gap, count);
    }
}
