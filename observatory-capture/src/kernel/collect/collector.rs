//! Takes what the kernel programs have counted, a tick at a time.

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, atomic::Ordering::SeqCst},
};

use anyhow::Result;
use observatory_common::kernel::{Event, Key, OutcomeCode, Resource, TaskReport};
use observatory_core::{
    files::recording::{Record, RowId},
    model::{Gap, GapKind, Mode, Row, SandboxId, StackId},
};

use super::{
    clock::Clock,
    control::Control,
    counts::Counts,
    focus::HeldBack,
    load::{
        btf,
        btf::Btf,
        memory,
        preemption::AttachPlan,
        programs::{Loader, Programs},
    },
    names::EventNames,
    probes::Probes,
    records::{
        history::{History, HistoryEntry},
        losses,
        reports::Reports,
        rows::Rows,
        sandboxes::{self, LivenessCheck},
        ticks::Ticks,
    },
    scope::{Observed, Scope},
};
use crate::rules::Rules;

/// A snapshot walks every task on the host, so it is taken less often than a tick.
const TICKS_PER_SNAPSHOT: u64 = 4;

pub struct Collector {
    probes: Probes,
    control: Arc<Control>,
    mode: Mode,
    counts: Counts,
    held_counts: HeldBack<(Key, u64)>,
    reports: Reports,
    rows: Rows,
    ticks: Ticks,
    ticks_taken: u64,
    liveness: LivenessCheck,
    /// Some task's end may not have been reported, so snapshots must say who is still there.
    has_lost_exits: bool,
    logger: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
}

impl Collector {
    /// Attaches the programs. They follow nobody until [`Control`] says so.
    pub fn start(mode: Mode, scope: &Scope, rules: Rules) -> Result<(Self, Observed)> {
        let ((loader, raw_btf), plan) = (Loader::new()?, AttachPlan::choose()?);
        if let Some(warning) = plan.warning {
            log::warn!("{warning}");
        }
        let btf = Btf::parse(&raw_btf)?;
        let mut programs = Programs::load(loader, &btf, mode, scope, rules.table().len(), &plan)?;
        let names = EventNames::new(&btf, scope, plan.tracefs.as_ref());
        let control = Arc::new(Control::new(&mut programs, scope, rules, names)?);
        let (mut probes, observed) = Probes::attach(programs, plan, &control, &btf, mode, scope)?;
        drop(btf);
        drop(raw_btf);
        btf::return_freed_memory();
        // Only now, since mapped tables are resident, and would add to the peak of the start.
        let (counts, reports) =
            (Counts::new(&probes.programs)?, Reports::new(&probes.programs, control.clone())?);
        let collector = Self {
            logger: probes.programs.logger(),
            probes,
            control,
            mode,
            counts,
            held_counts: HeldBack::default(),
            reports,
            rows: Rows::default(),
            ticks: Ticks::new(),
            ticks_taken: 0,
            liveness: LivenessCheck::default(),
            has_lost_exits: false,
        };
        Ok((collector, observed))
    }

    pub fn control(&self) -> Arc<Control> {
        self.control.clone()
    }

    pub fn clock(&self) -> Clock {
        self.control.clock
    }

    /// Readable when [`read_reports`](Self::read_reports) should not wait for the next tick.
    pub fn urgency(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }

    pub fn read_reports(&mut self) -> Vec<Record> {
        self.reports.read();
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
        self.reports.out.take()
    }

    /// Everything since the last tick. After the last one, the programs count no more.
    pub fn tick(&mut self, is_last: bool) -> Result<Vec<Record>> {
        let control = self.control.clone();
        // These are in the keys that are taken now. They may be overwritten once those are decoded.
        let strings = control.shared.held(Resource::STRINGS);
        let counts = self.counts.take(&control.shared, self.probes.may_be_preempted(), is_last)?;
        let at = self.clock().now();
        self.reports.read();
        for (key, count) in self.in_focus(counts) {
            let row = self.row(key, count);
            let sandbox = control.shared.sandbox_in(key.context.sandbox());
            self.ticks.add(sandbox, row, count, key.event.nanos());
        }
        strings.give_back();
        if is_last || self.ticks_taken.is_multiple_of(TICKS_PER_SNAPSHOT) {
            self.snapshot()?;
        }
        self.ticks_taken += 1;

        let ended = sandboxes::ended(&control.shared, is_last);
        let Reports { tasks, out, .. } = &mut self.reports;
        tasks.publish(&ended, is_last, at, out);
        self.has_lost_exits |= losses::take(&control, out);
        self.probes.check(&control, out)?;
        out.report_losses();
        self.rows.forget(&ended);
        out.push(Record::Tick(self.ticks.take(at, &ended, is_last)));
        self.end(&ended, is_last);
        Ok(self.reports.out.take())
    }

    /// The stacks of filters that no record from now on will name. Each is returned once.
    pub fn take_unused_stacks(&mut self) -> Vec<StackId> {
        self.reports.tasks.take_unused_stacks()
    }

    fn end(&mut self, ended: &[SandboxId], is_last: bool) {
        let Control { shared, clock, .. } = &*self.control;
        for &sandbox in ended {
            if self.control.descriptions.forget(sandbox) {
                let at = clock.at(shared.state(sandbox).last_left_at.load(SeqCst));
                self.reports.out.push(Record::SandboxEnd { at, sandbox });
            }
            if !is_last {
                shared.free(sandbox);
            }
        }
        self.reports.forget(ended);
        self.held_counts.sweep(shared);
        // The function tracer's rows come late, so with it no sandbox ends before the run does.
        if !self.reports.history.is_kept() {
            sandboxes::close_empty(shared);
        }
    }

    fn in_focus(&mut self, counts: Vec<(Key, u64)>) -> Vec<(Key, u64)> {
        let focus = self.control.focus();
        let (mut kept, dropped) = self.held_counts.release(focus);
        if dropped > 0 {
            let why = "the awaited program did too much before it showed that it starts a sandbox";
            self.reports.out.push(Record::Gap(Gap::new(GapKind::LostCounts, why)));
        }
        kept.extend(
            counts
                .into_iter()
                .filter_map(|count| self.held_counts.pass(focus, count.0.context.sandbox(), count)),
        );
        kept
    }

    fn row(&mut self, key: Key, count: u64) -> RowId {
        self.reports.announce(key.context.sandbox(), key.context.role(), None);
        self.rows.id(key, count, &self.reports.decoder, &mut self.reports.out)
    }

    /// Finds the calls in flight, and the filters and privileges that changed with no event.
    fn snapshot(&mut self) -> Result<()> {
        let began = Clock::kernel_time();
        self.liveness.begin(&self.control.shared);
        // The program is loaded when first needed, which for a short command is never.
        let bytes = match self.control.alive() {
            0 => Vec::new(),
            _ => {
                let tasks = self.probes.programs.task_list("snapshot")?;
                self.probes.programs.free_loading_memory();
                tasks.read()?
            }
        };
        self.reports.read();
        let (focus, mut in_flight) = (self.control.focus(), BTreeMap::new());
        for task in bytes.chunks(size_of::<TaskReport>()).filter_map(memory::read::<TaskReport>) {
            self.liveness.saw(task.identity.sandbox);
            if task.is_held != 0 || !focus.takes(task.identity.sandbox) {
                continue;
            }
            self.reports.task(&task, None);
            if self.mode != Mode::Lean && task.call.event != Event::NONE {
                let key =
                    Key { event: task.call.event.ended(OutcomeCode::UNFINISHED, 0), ..task.call };
                let sandbox = self.control.shared.sandbox_in(key.context.sandbox());
                *in_flight.entry((self.row(key, 0), sandbox)).or_default() += 1;
            }
        }
        self.ticks.set_in_flight(in_flight);
        // A snapshot lists only the tasks of our own pid namespace.
        if !self.reports.tasks.has_foreign_tasks() {
            self.has_lost_exits |=
                self.liveness.end(&self.control.shared, focus, &mut self.reports.out);
        }
        if self.has_lost_exits {
            self.reports.tasks.forget_unseen(began);
        }
        Ok(())
    }
}

/// For a surface that is counted elsewhere, as the kernel's functions are.
impl Collector {
    /// For whoever marks phases.
    pub fn history(&self) -> History {
        self.reports.history.clone()
    }

    /// From now on, the history is kept until it is [taken](Self::take_history).
    pub fn keep_history(&self) {
        self.reports.history.keep();
    }

    /// The entries since the last call, and the time up to which they are all there.
    pub fn take_history(&mut self) -> (Vec<HistoryEntry>, u64) {
        let horizon = Clock::kernel_time();
        self.reports.read();
        (self.reports.history.take(), horizon)
    }

    /// Gives an id to a row that the kernel programs do not count. Call it once for each row.
    pub fn define(&mut self, row: Row) -> RowId {
        self.rows.define(row, &mut self.reports.out)
    }

    /// Adds to the next tick.
    pub fn add(&mut self, sandbox: SandboxId, row: RowId, count: u64) {
        self.ticks.add(sandbox, row, count, None);
    }

    /// Adds a loss to the next tick.
    pub fn lose(&mut self, gap: Gap, count: u64) {
        self.reports.out.lose(gap, count);
    }
}
