//! Who each task was, and in which phase, at the instant that the reader has come to.

use std::collections::{HashMap, VecDeque};

use observatory_common::kernel::{Change, Traits};
use observatory_core::model::{Phase, SandboxId, Text};

use super::tally::Context;
use crate::collect::{HistoryChange, TaskState};

/// A task closes its files and frees its memory after its exit is reported, so it is remembered
/// until this many others have ended.
const KEPT_ENDED: usize = 16_384;

struct Task {
    state: TaskState,
    was_traced: bool,
}

#[derive(Default)]
pub(crate) struct Timeline {
    tasks: HashMap<u32, Task>,
    /// By serial, the ids of the living: an exec can change one.
    tids: HashMap<u64, u32>,
    /// Ids with their serials, since an id may be in use again.
    ended: VecDeque<(u32, u64)>,
    phases: HashMap<SandboxId, (Phase, Option<Text>)>,
    /// A command of ours that has not reached its `execve`.
    pub held: Option<u32>,
    /// Tasks that lived from birth to exit without one entry: the tracer must have missed them.
    pub untraced: u64,
}

impl Timeline {
    pub(crate) fn apply(&mut self, shift: HistoryChange) {
        match shift {
            HistoryChange::Phase { sandbox, phase, step } => {
                drop(self.phases.insert(sandbox, (phase, step)))
            }
            HistoryChange::Task(state) => self.change(state),
        }
    }

    /// The context of an entry that this task makes now, if it is one of ours.
    pub(crate) fn traced(&mut self, tid: u32) -> Option<Context> {
        let Task { state, was_traced } = self.tasks.get_mut(&tid)?;
        *was_traced = true;
        let (phase, step) = match self.phases.get(&state.sandbox) {
            _ if state.traits.has(Traits::SETS_UP) => (Phase::Setup, None),
            Some((Phase::Teardown, _)) if state.traits.has(Traits::UNTRUSTED) => {
                (Phase::Workload, None)
            }
            Some(epoch) => epoch.clone(),
            None if state.sandbox == SandboxId::OUTSIDE => (Phase::Workload, None),
            None => (Phase::Setup, None),
        };
        let (sandbox, role, filtered) = (state.sandbox, state.role.clone(), state.is_filtered);
        Some(Context { sandbox, role, phase, step, filtered })
    }

    fn change(&mut self, state: TaskState) {
        let TaskState { change, serial, tid, .. } = state;
        if state.is_held {
            self.held = Some(tid);
        } else if change == Change::EXEC || change == Change::EXIT {
            self.held.take_if(|held| *held == tid);
        }
        let former = self.tids.insert(serial, tid).and_then(|former| self.tasks.remove(&former));
        // A task that was found asleep may end without entering any function.
        let was_traced = former.map_or(change == Change::FOUND, |task| task.was_traced);
        self.tasks.insert(tid, Task { state, was_traced });
        if change == Change::EXIT {
            self.untraced += u64::from(!was_traced);
            self.tids.remove(&serial);
            self.ended.push_back((tid, serial));
        }
        if self.ended.len() > KEPT_ENDED
            && let Some((tid, serial)) = self.ended.pop_front()
            && self.tasks.get(&tid).is_some_and(|task| task.state.serial == serial)
        {
            self.tasks.remove(&tid);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(change: Change, serial: u64, tid: u32, role: &str) -> HistoryChange {
        HistoryChange::Task(TaskState {
            change,
            serial,
            tid,
            is_held: false,
            is_worker: false,
            sandbox: SandboxId(1),
            role: role.into(),
            is_filtered: false,
            traits: if role == "guest" { Traits::UNTRUSTED } else { Traits::NONE },
        })
    }

    #[test]
    fn a_guest_is_never_in_teardown() {
        let mut timeline = Timeline::default();
        timeline.apply(task(Change::BORN, 1, 10, "runtime"));
        timeline.apply(task(Change::BORN, 2, 11, "guest"));
        timeline.apply(HistoryChange::Phase {
            sandbox: SandboxId(1),
            phase: Phase::Teardown,
            step: None,
        });
        let phases = [10, 11, 12].map(|tid| timeline.traced(tid).map(|context| context.phase));
        assert_eq!(phases, [Some(Phase::Teardown), Some(Phase::Workload), None]);
    }

    #[test]
    fn memory_follows_the_living_and_a_reused_id_is_not_forgotten() {
        let mut timeline = Timeline::default();
        for tid in 1..3 * u32::try_from(KEPT_ENDED).unwrap() {
            timeline.apply(task(Change::BORN, tid.into(), tid, "short"));
            timeline.apply(task(Change::EXIT, tid.into(), tid, "short"));
            if tid == 1 {
                timeline.apply(task(Change::BORN, 0, 1, "long"));
            }
        }
        assert_eq!((timeline.tasks.len(), timeline.tids.len()), (KEPT_ENDED + 1, 1));
        assert_eq!(timeline.traced(1).unwrap().role, "long".into());
        assert_eq!(timeline.untraced, 3 * KEPT_ENDED as u64 - 1);
    }
}
