//! The process tree of a run, bounded however many tasks come and go.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Millis, Role, SandboxId, TaskChange, TaskEvent, Text};

/// How many ended threads are remembered; older ones are forgotten.
const KEPT_ENDED: usize = 2048;

/// A thread as it last was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    /// Its id on the host.
    pub tid: u32,
    /// Its process.
    pub pid: u32,
    /// The parent of its process.
    pub parent_pid: u32,
    /// The sandbox that it belongs to.
    pub sandbox: SandboxId,
    /// Its role in that sandbox.
    pub role: Role,
    /// The name that it or its program chose.
    pub name: Text,
    /// Its command line, if that was seen.
    pub command: Option<Text>,
    /// When it was first seen.
    pub started: Millis,
    /// `None` while it lives.
    pub ended: Option<Millis>,
}

/// The threads of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    /// By serial number, which is the order of birth.
    threads: BTreeMap<u64, Thread>,
    ended: VecDeque<u64>,
    unlisted: u64,
}

impl Tree {
    /// The threads that are alive, and those that ended most recently, oldest first.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.values()
    }

    /// The threads that have not ended.
    pub fn alive(&self) -> impl Iterator<Item = &Thread> {
        self.threads().filter(|thread| thread.ended.is_none())
    }

    /// How many threads the recorder left out of the tree, to bound the file.
    pub fn unlisted(&self) -> u64 {
        self.unlisted
    }

    pub(super) fn leave_out(&mut self, threads: u64) {
        self.unlisted = self.unlisted.saturating_add(threads);
    }

    pub(super) fn forget(&mut self, sandbox: SandboxId) {
        self.threads.retain(|_, thread| thread.sandbox != sandbox);
        self.ended.retain(|serial| self.threads.contains_key(serial));
    }

    /// Events from which the living part of the tree can be built again.
    pub(super) fn as_events(&self) -> impl Iterator<Item = TaskEvent> {
        let alive = self.threads.iter().filter(|(_, thread)| thread.ended.is_none());
        alive.map(|(&serial, thread)| TaskEvent {
            at: thread.started,
            change: TaskChange::Found,
            serial,
            tid: thread.tid,
            pid: thread.pid,
            parent_pid: thread.parent_pid,
            sandbox: thread.sandbox,
            role: thread.role.clone(),
            name: thread.name.clone(),
            command: thread.command.clone(),
        })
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
