//! The collector's side of a surface that is counted elsewhere: it tells who each task was at each
//! instant, and takes the rows in. Records will not do for that: their times are in milliseconds,
//! and a flood of tasks is left out of them.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use observatory_common::kernel::{Change, TaskReport, Traits};
use observatory_core::{
    files::recording::RowId,
    model::{Gap, Phase, Role, Row, SandboxId, text::Text},
};

use super::{Clock, Collector};

/// Something that changes which row an event belongs to.
pub struct Moment {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub shift: Shift,
}

pub enum Shift {
    Task(TaskState),
    Phase { sandbox: SandboxId, phase: Phase, step: Option<Text> },
}

/// A task as it is after a change.
#[derive(Clone)]
pub struct TaskState {
    pub change: Change,
    pub serial: u64,
    pub tid: u32,
    /// A command of ours that has just been made: its footprint begins with its `execve`.
    pub is_held: bool,
    /// A thread that the kernel made to work for the process, as io_uring does.
    pub is_worker: bool,
    pub sandbox: SandboxId,
    pub role: Role,
    pub is_filtered: bool,
    /// What it does is never teardown.
    pub is_untrusted: bool,
}

/// Keeps nothing until it is opened.
#[derive(Clone, Default)]
pub struct Tap(Arc<OnceLock<Mutex<Vec<Moment>>>>);

impl Tap {
    fn with<T>(&self, action: impl FnOnce(&mut Vec<Moment>) -> T) -> Option<T> {
        Some(action(&mut self.0.get()?.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub(super) fn task(&self, report: &TaskReport, role: &Role) {
        if report.change == Change::NONE {
            return;
        }
        self.with(|moments| {
            let task = TaskState {
                change: report.change,
                serial: report.serial,
                tid: report.tid,
                is_held: report.change == Change::BORN && report.creator == 0,
                is_worker: report.credentials.is_worker != 0,
                sandbox: SandboxId(report.identity.sandbox.into()),
                role: role.clone(),
                is_filtered: report.stack != 0,
                is_untrusted: report.identity.traits.has(Traits::UNTRUSTED),
            };
            moments.push(Moment { time: report.time, shift: Shift::Task(task) });
        });
    }

    /// A `time` of `None` is now.
    pub fn phase(&self, time: Option<u64>, sandbox: SandboxId, phase: Phase, step: Option<&str>) {
        self.with(|moments| {
            let shift = Shift::Phase { sandbox, phase, step: step.map(Text::from) };
            moments.push(Moment { time: time.unwrap_or_else(Clock::kernel_time), shift });
        });
    }
}

impl Collector {
    /// For whoever marks phases.
    pub fn tap(&self) -> Tap {
        self.reports.tap.clone()
    }

    /// From now on, moments are kept until they are [taken](Self::take_moments).
    pub fn open_tap(&self) {
        self.reports.tap.0.get_or_init(Mutex::default);
    }

    /// The moments since the last call, and the time up to which they have all been told.
    pub fn take_moments(&mut self) -> (Vec<Moment>, u64) {
        let horizon = Clock::kernel_time();
        self.reports.read();
        (self.reports.tap.with(std::mem::take).unwrap_or_default(), horizon)
    }

    /// Gives an id to a row that the kernel programs do not count. Call it once for each row.
    pub fn define(&mut self, row: Row) -> RowId {
        self.rows.define_foreign(row, &mut self.reports.out)
    }

    /// Adds to the next tick.
    pub fn add(&mut self, row: RowId, count: u64) {
        self.ticks.add(row, count, None);
    }

    /// Adds a loss to the next tick.
    pub fn lose(&mut self, gap: Gap, count: u64) {
        self.reports.out.lose(gap, count);
    }
}
