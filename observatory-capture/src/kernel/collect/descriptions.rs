//! What the recording says about each sandbox that has not ended, such as its runtime and its name.
//!
//! Several threads add to a description. After each change, the whole of it is written again.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Mutex,
};

use observatory_core::{
    files::recording::Record,
    model::{Sandbox, SandboxId},
};

use crate::sync::lock;

#[derive(Default)]
pub struct Descriptions {
    current: Mutex<HashMap<SandboxId, Sandbox>>,
    /// Those that have changed, and that the collector is to write again.
    revised: Mutex<BTreeSet<SandboxId>>,
    /// Those that are written only once a task is seen in their sandbox.
    withheld: Mutex<BTreeSet<SandboxId>>,
}

impl Descriptions {
    pub fn insert(&self, sandbox: Sandbox) {
        lock(&self.current).insert(sandbox.id, sandbox);
    }

    pub fn contains(&self, id: SandboxId) -> bool {
        lock(&self.current).contains_key(&id)
    }

    /// Returns whether the sandbox had a description.
    pub fn forget(&self, id: SandboxId) -> bool {
        lock(&self.current).remove(&id).is_some()
    }

    /// Notes that a description has not been written, since its sandbox may turn out to have no tasks.
    pub fn withhold(&self, id: SandboxId) {
        lock(&self.withheld).insert(id);
    }

    /// The record of a withheld description. Only the first caller gets it.
    pub fn take_withheld(&self, id: SandboxId) -> Option<Record> {
        lock(&self.withheld).take(&id)?;
        lock(&self.current).get(&id).cloned().map(Record::Sandbox)
    }

    /// Changes a description, and returns the record to write. There is none if nothing changed, or if
    /// the sandbox has ended.
    pub fn amend(&self, id: SandboxId, change: impl FnOnce(&mut Sandbox)) -> Option<Record> {
        let mut current = lock(&self.current);
        let sandbox = current.get_mut(&id)?;
        let before = sandbox.clone();
        change(sandbox);
        (*sandbox != before).then(|| Record::Sandbox(sandbox.clone()))
    }

    /// As [`amend`](Self::amend), but the collector writes the record, after any of its own.
    pub fn revise(&self, id: SandboxId, change: impl FnOnce(&mut Sandbox)) {
        if self.amend(id, change).is_some() {
            lock(&self.revised).insert(id);
        }
    }

    pub fn take_revised(&self) -> Vec<Record> {
        let revised = std::mem::take(&mut *lock(&self.revised));
        let current = lock(&self.current);
        revised.iter().filter_map(|id| current.get(id)).cloned().map(Record::Sandbox).collect()
    }
}
