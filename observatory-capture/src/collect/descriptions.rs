//! What the recording says about each sandbox that has not ended, such as its runtime and its name.
//!
//! Several threads add to a description. After each change, the whole of it is written again.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::Ordering::SeqCst,
        mpsc::{self, Receiver, SyncSender},
    },
};

use observatory_core::{
    files::Record,
    model::{Sandbox, SandboxId, Text},
};

use crate::{
    bpf::{Clock, SharedMemory},
    rules::Rules,
    sync::lock,
};

/// Past this many, a sandbox keeps only the name that its command line gives it.
const QUEUED_LAUNCHES: usize = 4096;

/// What the collector passes on so that a sandbox can be named. Naming reads files, which may take
/// any time, so it is not done on the collector's thread.
pub(crate) enum Launch {
    /// A runtime has opened a sandbox. `arguments` is `None` if they were too long to keep.
    Runtime { sandbox: SandboxId, runtime: Text, pid: u32, arguments: Option<Vec<Vec<u8>>> },
    /// Its guest has run its first program.
    Guest { sandbox: SandboxId, runtime: Text, pid: u32, program: Text },
}

pub(crate) struct Descriptions {
    shared: Arc<SharedMemory>,
    rules: Arc<Rules>,
    clock: Clock,
    launches: OnceLock<SyncSender<Launch>>,
    current: Mutex<HashMap<SandboxId, Sandbox>>,
    /// The descriptions that have changed, and that the collector is to write again.
    revised: Mutex<BTreeSet<SandboxId>>,
    /// The descriptions that are written only once a task is seen in their sandbox.
    withheld: Mutex<BTreeSet<SandboxId>>,
}

impl Descriptions {
    pub(super) fn new(shared: Arc<SharedMemory>, rules: Arc<Rules>, clock: Clock) -> Self {
        Self {
            shared,
            rules,
            clock,
            launches: OnceLock::new(),
            current: Mutex::default(),
            revised: Mutex::default(),
            withheld: Mutex::default(),
        }
    }

    /// Completes a new sandbox's description, and returns the record that says it.
    pub(crate) fn describe(&self, sandbox: Sandbox) -> Record {
        let opened_at = self.shared.state(sandbox.id).opened_at.load(SeqCst);
        let (roles, started) = (self.rules.traits(&sandbox.runtime), self.clock.at(opened_at));
        let sandbox = Sandbox {
            parent: self.shared.parent(sandbox.id),
            roles: Some(roles),
            started: Some(started),
            ..sandbox
        };
        lock(&self.current).insert(sandbox.id, sandbox.clone());
        Record::Sandbox(sandbox)
    }

    /// As [`describe`](Self::describe), for a sandbox that may turn out to have no tasks.
    pub(crate) fn describe_later(&self, sandbox: Sandbox) {
        lock(&self.withheld).insert(sandbox.id);
        self.describe(sandbox);
    }

    /// Every launch from now on. Call it once.
    pub(crate) fn launches(&self) -> Receiver<Launch> {
        let (sender, receiver) = mpsc::sync_channel(QUEUED_LAUNCHES);
        let _ = self.launches.set(sender);
        receiver
    }

    pub(super) fn pass_on(&self, launch: Launch) {
        let _ = self.launches.get().map(|sender| sender.try_send(launch));
    }

    pub(crate) fn contains(&self, id: SandboxId) -> bool {
        lock(&self.current).contains_key(&id)
    }

    /// Returns whether the sandbox had a description.
    pub(crate) fn forget(&self, id: SandboxId) -> bool {
        lock(&self.current).remove(&id).is_some()
    }

    /// Forgets a sandbox that was described for later, and turned out to have no tasks.
    pub(crate) fn discard(&self, id: SandboxId) {
        lock(&self.withheld).remove(&id);
        self.forget(id);
    }

    /// The record of a withheld description. Only the first caller gets it.
    pub(crate) fn take_withheld(&self, id: SandboxId) -> Option<Record> {
        lock(&self.withheld).take(&id)?;
        lock(&self.current).get(&id).cloned().map(Record::Sandbox)
    }

    /// Changes a description, and returns the record to write. There is none if nothing changed, or if
    /// the sandbox has ended.
    pub(crate) fn amend(&self, id: SandboxId, change: impl FnOnce(&mut Sandbox)) -> Option<Record> {
        let mut current = lock(&self.current);
        let sandbox = current.get_mut(&id)?;
        let before = sandbox.clone();
        change(sandbox);
        (*sandbox != before).then(|| Record::Sandbox(sandbox.clone()))
    }

    /// As [`amend`](Self::amend), but the collector writes the record, after any of its own.
    pub(crate) fn revise(&self, id: SandboxId, change: impl FnOnce(&mut Sandbox)) {
        if self.amend(id, change).is_some() {
            lock(&self.revised).insert(id);
        }
    }

    pub(crate) fn take_revised(&self) -> Vec<Record> {
        let revised = std::mem::take(&mut *lock(&self.revised));
        let current = lock(&self.current);
        revised.iter().filter_map(|id| current.get(id)).cloned().map(Record::Sandbox).collect()
    }
}
