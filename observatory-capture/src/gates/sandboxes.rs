//! Decides which tasks to look at, so that a sandbox costs a few looks however many tasks it has.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use observatory_core::{
    files::Record,
    footprint::Live,
    model::{Gates, Role, Sandbox, SandboxId, TaskChange},
};

use super::{
    task::{Identity, Look, Task},
    unread::Unread,
};
use crate::host::process;

const MAX_LOOKS_PER_ROLE: usize = 8;
const MAX_ROLES: usize = 16;
/// If reading a task takes longer than this, we give up, and read no other task of its sandbox.
const LOOK_LIMIT: Duration = Duration::from_secs(5);
const MAX_HUNG_LOOKS: usize = 64;

pub(crate) enum News {
    Described(Box<Sandbox>),
    Task {
        sandbox: SandboxId,
        role: Role,
        tid: u32,
        change: TaskChange,
    },
    /// News of one of its tasks did not fit in the queue.
    Dropped(SandboxId),
    Ended(SandboxId),
}

#[derive(Default)]
struct Seen {
    description: Option<Sandbox>,
    /// By role: who was looked at, and whether that was after a new filter.
    looks: HashMap<Option<Role>, HashSet<(Identity, bool)>>,
    gates: Vec<Gates>,
    unread: HashSet<Unread>,
}

impl Seen {
    /// A gap, the first time. Programs outside any sandbox get none, since recording them is meant
    /// to need only the capabilities that load our programs.
    fn gap(&mut self, id: SandboxId, unread: Unread) -> Option<Record> {
        (self.unread.insert(unread) && id != SandboxId::OUTSIDE).then(|| unread.gap(Some(id)))
    }
}

pub(crate) struct Sandboxes {
    live: Live,
    seen: HashMap<SandboxId, Seen>,
    /// Whether /proc numbers tasks as the recording does.
    proc_is_ours: bool,
    /// Each look that has not returned holds a copy.
    looking: Arc<()>,
}

impl Sandboxes {
    pub(crate) fn new(live: Live) -> Self {
        Self {
            live,
            seen: HashMap::new(),
            proc_is_ours: process::is_our_namespace(),
            looking: Arc::new(()),
        }
    }

    pub(crate) fn take(&mut self, news: News) -> Vec<Record> {
        let mut records = Vec::new();
        match news {
            News::Described(sandbox) => {
                let seen = self.seen.entry(sandbox.id).or_default();
                seen.description = Some(*sandbox);
            }
            News::Ended(sandbox) => drop(self.seen.remove(&sandbox)),
            News::Dropped(id) => {
                if !self.live.read(|run| run.gates.contains_key(&id)) {
                    let mut ended = Seen::default();
                    let seen = self.seen.get_mut(&id).unwrap_or(&mut ended);
                    records.extend(seen.gap(id, Unread::TooBusy));
                }
            }
            News::Task { sandbox, role, tid, change } => {
                let mut unread = Vec::new();
                records.extend(self.consider(sandbox, role, tid, change, &mut unread));
                let seen = self.seen.entry(sandbox).or_default();
                records.extend(unread.into_iter().filter_map(|it| seen.gap(sandbox, it)));
            }
        }
        records
    }

    /// The sandbox's gates, if this task changes them. It adds to `unread` what it could not read.
    fn consider(
        &mut self,
        id: SandboxId,
        role: Role,
        tid: u32,
        change: TaskChange,
        unread: &mut Vec<Unread>,
    ) -> Option<Record> {
        let seen = self.seen.entry(id).or_default();
        let (role, is_guest) = if id == SandboxId::OUTSIDE {
            (None, true)
        } else {
            if seen.description.is_none() {
                seen.description = self.live.read(|run| run.sandboxes.get(&id).cloned());
            }
            let traits = Some(seen.description.as_ref()?.traits(&role));
            let traits = traits.filter(|it| it.untrusted || it.serves_guest || it.shares_memory)?;
            (Some(role), traits.untrusted)
        };
        let is_known = seen.gates.iter().any(|gates| gates.role == role);
        // A new thread starts out where its creator is.
        if seen.unread.contains(&Unread::Hung)
            || is_known && change == TaskChange::Born
            || !is_known && seen.looks.len() >= MAX_ROLES
        {
            return None;
        }
        let task = if !self.proc_is_ours {
            Err(Unread::ForeignProc)
        } else if Arc::strong_count(&self.looking) > MAX_HUNG_LOOKS {
            Err(Unread::TooBusy)
        } else {
            Task::read(tid)
        };
        let task = task.map_err(|why| unread.push(why)).ok()??;
        // A sentry or a VMM loads its filter last, after it has opened its devices and confined itself.
        let is_settled = !is_guest && task.is_filtered;
        let looks = seen.looks.entry(role.clone()).or_default();
        let look = (task.identity.clone(), is_settled);
        if looks.len() >= MAX_LOOKS_PER_ROLE || looks.contains(&look) {
            return None;
        }
        let Ok(found) = look_at(task, self.looking.clone()) else {
            unread.push(Unread::Hung);
            // What was seen earlier may not hold for the task that could not be read.
            return Some(Record::Gates { sandbox: id, roles: Vec::new() });
        };
        unread.extend(found.unread);
        let gates = Gates { role, ..found.gates? };
        looks.insert(look);
        if seen.gates.contains(&gates) {
            return None;
        }
        seen.gates.retain(|earlier| is_guest || earlier.role != gates.role);
        seen.gates.push(gates);
        Some(Record::Gates { sandbox: id, roles: seen.gates.clone() })
    }
}

fn look_at(task: Task, looking: Arc<()>) -> Result<Look, mpsc::RecvTimeoutError> {
    let (result, done) = mpsc::channel();
    let _ = thread::Builder::new().name("gates".into()).spawn(move || {
        let _ = result.send(task.look());
        drop(looking);
    });
    done.recv_timeout(LOOK_LIMIT)
}
