//! Loads the kernel programs, and turns what they count and report into records.

mod attach;
mod btf;
mod clock;
mod confinement;
mod control;
mod counts;
mod decode;
mod floor;
mod focus;
pub mod host;
mod limits;
mod losses;
mod output;
mod programs;
mod reports;
mod rows;
mod stacks;
mod surfaces;
mod sys;
mod tap;
mod tasks;
mod ticks;
mod trace;

use std::{
    collections::BTreeMap,
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use anyhow::Result;
use observatory_common::kernel::{Event, Key, OutcomeCode, TaskReport};
use observatory_core::{
    files::recording::Record,
    model::{Gap, GapKind, Mode},
};

use self::{
    btf::Btf,
    counts::Counts,
    focus::Gate,
    losses::Losses,
    programs::{Loader, Programs, TaskIterator},
    reports::Reports,
    rows::Rows,
    surfaces::Links,
    ticks::Ticks,
};
pub use self::{
    clock::Clock,
    control::{Control, lock, slot},
    floor::Floor,
    focus::Focus,
    surfaces::{Coverage, Scope},
    tap::{Moment, Shift, Tap, TaskState},
    trace::{TraceFilter, Tracer},
};
use crate::rules::Rules;

/// A snapshot walks every task on the host, so it is taken less often than a tick.
const TICKS_PER_SNAPSHOT: u64 = 4;

/// Those that every mode needs.
const TRACEPOINTS: [&str; 6] = [
    "sched_process_exit",
    "task_newtask",
    "sched_process_exec",
    "task_rename",
    "signal_deliver",
    "sys_enter",
];

pub struct Collector {
    programs: Programs,
    links: Links,
    control: Arc<Control>,
    mode: Mode,
    counts: Counts,
    held_counts: Gate<(Key, u64)>,
    /// Loaded when first needed: a short command never does.
    snapshots: Option<TaskIterator>,
    reports: Reports,
    rows: Rows,
    ticks: Ticks,
    ticks_taken: u64,
    losses: Losses,
    logger: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
}

impl Collector {
    /// Attaches the programs. They follow nobody until [`Control`] says so.
    pub fn start(mode: Mode, scope: &Scope, rules: Rules) -> Result<(Self, Coverage)> {
        let (loader, raw_btf) = Loader::new()?;
        let btf = Btf::parse(&raw_btf)?;
        let mut programs = Programs::load(loader, &btf, mode, scope, rules.table().len())?;
        let control = Arc::new(Control::new(&mut programs, scope, rules)?);
        let mut tracepoints = TRACEPOINTS.to_vec();
        tracepoints.extend((mode != Mode::Lean).then_some("sys_exit"));
        let core = tracepoints.iter().map(|&name| (name, name));
        programs.verify_ahead(&Vec::from_iter(core.chain(surfaces::tracepoints(&btf, scope))));
        tracepoints.iter().try_for_each(|tracepoint| programs.attach(tracepoint))?;
        let (links, coverage) = surfaces::attach(&mut programs, &control, &btf, mode, scope);
        drop(btf);
        drop(raw_btf);
        sys::return_freed_memory();
        let collector = Self {
            counts: Counts::new(&programs)?,
            reports: Reports::new(&programs, control.clone())?,
            logger: programs.logger(),
            programs,
            links,
            control,
            mode,
            held_counts: Gate::default(),
            snapshots: None,
            rows: Rows::default(),
            ticks: Ticks::new(),
            ticks_taken: 0,
            losses: Losses::default(),
        };
        Ok((collector, coverage))
    }

    pub fn control(&self) -> Arc<Control> {
        self.control.clone()
    }

    pub fn clock(&self) -> Clock {
        self.reports.clock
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
        let counts = self.counts.take(self.control.shared(), is_last)?;
        let at = self.clock().now();
        self.reports.read();
        for (key, count) in self.in_focus(counts) {
            let row = self.row(key, count);
            self.ticks.add(row, count, key.event.nanos());
        }
        if is_last || self.ticks_taken.is_multiple_of(TICKS_PER_SNAPSHOT) {
            self.snapshot()?;
        }
        self.ticks_taken += 1;
        let Reports { tasks, out, .. } = &mut self.reports;
        tasks.publish(is_last, out);
        self.losses.take(self.control.shared(), &self.programs, &self.links, out);
        out.report_losses();
        out.push(Record::Tick(self.ticks.take(at, is_last)));
        Ok(out.take())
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
        self.held_counts.sweep(&self.control);
        self.reports.sweep();
        kept
    }

    fn row(&mut self, key: Key, count: u64) -> observatory_core::files::recording::RowId {
        self.reports.announce(key.context.sandbox(), key.context.role());
        self.rows.id(key, count, &mut self.reports.decoder, &mut self.reports.out)
    }

    /// Finds the calls in flight, and the filters and privileges that changed with no event.
    fn snapshot(&mut self) -> Result<()> {
        let began = Clock::kernel_time();
        let bytes = match &mut self.snapshots {
            _ if self.control.alive() == 0 => Vec::new(),
            Some(snapshots) => snapshots.run()?,
            none => {
                let snapshots = none.insert(self.programs.task_iterator("snapshot")?);
                self.programs.end_loading();
                snapshots.run()?
            }
        };
        self.reports.read();
        let mut in_flight = BTreeMap::new();
        for task in bytes.chunks(size_of::<TaskReport>()).filter_map(sys::read::<TaskReport>) {
            if !self.control.focus().takes(task.identity.sandbox) {
                continue;
            }
            self.reports.task(&task, None);
            if self.mode != Mode::Lean && task.call.event != Event::NONE {
                let key =
                    Key { event: task.call.event.ended(OutcomeCode::UNFINISHED, 0), ..task.call };
                *in_flight.entry(self.row(key, 0)).or_default() += 1;
            }
        }
        self.ticks.set_in_flight(in_flight);
        if self.losses.has_lost_reports {
            self.reports.tasks.forget_unseen(began);
        }
        Ok(())
    }
}
