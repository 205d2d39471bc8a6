//! The process tree of a run, bounded however many tasks come and go.

use std::collections::{BTreeMap, VecDeque};

use crate::{
    model::{Millis, Role, SandboxId, TaskChange, TaskEvent},
    text::Text,
};

/// How many ended threads are remembered; older ones are forgotten.
const KEPT_ENDED: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub tid: u32,
    pub pid: u32,
    pub parent_pid: u32,
    pub sandbox: SandboxId,
    pub role: Role,
    pub name: Text,
    pub command: Option<Text>,
    pub started: Millis,
    pub ended: Option<Millis>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    /// By serial number, which is the order of birth.
    threads: BTreeMap<u64, Thread>,
    ended: VecDeque<u64>,
}

impl Tree {
    /// The threads that are alive, and those that ended most recently, oldest first.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.values()
    }

    pub fn alive(&self) -> impl Iterator<Item = &Thread> {
        self.threads().filter(|thread| thread.ended.is_none())
    }

    pub(super) fn apply(&mut self, event: &TaskEvent) {
        let before = self.threads.remove(&event.serial);
        let thread = Thread {
            tid: event.tid,
            pid: event.pid,
            parent_pid: before.as_ref().map_or(event.parent_pid, |thread| thread.parent_pid),
            sandbox: event.sandbox,
            role: event.role.clone(),
            name: event.name.clone(),
            started: before.as_ref().map_or(event.at, |thread| thread.started),
            command: event.command.clone().or_else(|| before?.command),
            ended: (event.change == TaskChange::Exit).then_some(event.at),
        };
        if thread.ended.is_some() {
            self.ended.push_back(event.serial);
        }
        self.threads.insert(event.serial, thread);
        if self.ended.len() > KEPT_ENDED {
            self.ended.pop_front().and_then(|oldest| self.threads.remove(&oldest));
        }
    }
}
