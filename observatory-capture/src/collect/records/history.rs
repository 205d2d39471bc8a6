//! Who each task was at each instant, for a surface that is counted elsewhere. Records will not do for
//! that: their times are in milliseconds, and a flood of tasks is left out of them.

use std::sync::{Arc, Mutex, OnceLock};

use observatory_common::kernel::{Change, TaskReport, Traits};
use observatory_core::model::{Phase, Role, SandboxId, Text};

use crate::{bpf::Clock, sync::lock};

/// Something that changes which row an event belongs to.
pub(crate) struct HistoryEntry {
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub shift: HistoryChange,
}

pub(crate) enum HistoryChange {
    Task(TaskState),
    Phase { sandbox: SandboxId, phase: Phase, step: Option<Text> },
}

/// A task as it is after a change.
#[derive(Clone)]
pub(crate) struct TaskState {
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
    pub traits: Traits,
}

/// It keeps nothing until it is asked to.
#[derive(Clone, Default)]
pub(crate) struct History(Arc<OnceLock<Mutex<Vec<HistoryEntry>>>>);

impl History {
    fn with<T>(&self, action: impl FnOnce(&mut Vec<HistoryEntry>) -> T) -> Option<T> {
        Some(action(&mut lock(self.0.get()?)))
    }

    pub(crate) fn keep(&self) {
        self.0.get_or_init(Mutex::default);
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.0.get().is_some()
    }

    pub(crate) fn take(&self) -> Vec<HistoryEntry> {
        self.with(std::mem::take).unwrap_or_default()
    }

    pub(super) fn task(&self, report: &TaskReport, sandbox: SandboxId, role: &Role) {
        if report.change == Change::NONE {
            return;
        }
        self.with(|entries| {
            let task = TaskState {
                change: report.change,
                serial: report.serial,
                tid: report.tid,
                is_held: report.change == Change::BORN && report.creator == 0,
                is_worker: report.credentials.is_worker != 0,
                sandbox,
                role: role.clone(),
                is_filtered: report.stack != 0,
                traits: report.identity.traits,
            };
            entries.push(HistoryEntry { time: report.time, shift: HistoryChange::Task(task) });
        });
    }

    /// A `time` of `None` is now.
    pub(crate) fn phase(
        &self,
        time: Option<u64>,
        sandbox: SandboxId,
        phase: Phase,
        step: Option<&str>,
    ) {
        self.with(|entries| {
            let shift = HistoryChange::Phase { sandbox, phase, step: step.map(Text::from) };
            entries.push(HistoryEntry { time: time.unwrap_or_else(Clock::kernel_time), shift });
        });
    }
}
