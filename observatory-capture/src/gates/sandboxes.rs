//! Decides which tasks to look at, so that a sandbox costs a few looks however many tasks it has.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{
        Arc,
        mpsc::{self, Receiver, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use observatory_core::{
    files::Record,
    footprint::Live,
    model::{Gates, Role, Sandbox, SandboxId, TaskChange, View},
};

use super::{
    QUEUED_PER_SANDBOX,
    search::Budget,
    task::{Identity, Look, Surroundings, Task},
    unread::Unread,
};
use crate::host::process;

/// After this many looks at one role, it gets one in each [`TURN`].
const QUICK_LOOKS: usize = 8;
/// Past this many different sets of gates, those of the further ones are unknown.
const MAX_GATES: usize = 32;
const MAX_ROLES: usize = 16;
/// Other sandboxes wait this long for a look. After that it goes on beside theirs.
const TURN: Duration = Duration::from_secs(1);
/// If reading a task takes longer than this, we give up, and read no other task of its sandbox.
const LOOK_LIMIT: Duration = Duration::from_secs(30);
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

impl News {
    fn sandbox(&self) -> SandboxId {
        match *self {
            Self::Described(ref sandbox) => sandbox.id,
            Self::Task { sandbox, .. } | Self::Dropped(sandbox) | Self::Ended(sandbox) => sandbox,
        }
    }
}

/// A look that is under way on a thread of its own.
struct Looking {
    /// The task's own role, even outside any sandbox.
    name: Role,
    role: Option<Role>,
    is_guest: bool,
    /// As in [`Seen::looks`].
    subject: (Identity, bool),
    began: Instant,
    result: Receiver<Look>,
}

#[derive(Default)]
struct Seen {
    description: Option<Sandbox>,
    /// By role: who was looked at, and whether that was after a new filter.
    looks: HashMap<Option<Role>, HashSet<(Identity, bool)>>,
    last_look: Option<Instant>,
    /// By role: the oldest task that was looked at and may still live, and when it was last checked.
    watched: HashMap<Role, (Surroundings, Instant)>,
    gates: Vec<Gates>,
    view: Option<View>,
    unread: HashSet<Unread>,
}

impl Seen {
    /// A gap, the first time. Programs outside any sandbox get none, since recording them is meant
    /// to need only the capabilities that load our programs.
    fn gap(&mut self, id: SandboxId, unread: Unread) -> Option<Record> {
        (self.unread.insert(unread) && id != SandboxId::OUTSIDE).then(|| unread.gap(Some(id)))
    }
}

/// What a sandbox had at either time, so that a guest gains nothing by hiding a folder from itself.
fn widest(mut view: View, later: View) -> View {
    const MAX_MOUNTS: usize = 1024;
    let room = MAX_MOUNTS.saturating_sub(view.mounts.len());
    view.mounts.extend(later.mounts.into_iter().take(room));
    view.covered.retain(|it| later.covered.contains(it));
    for (path, at) in
        later.credentials.into_iter().take(MAX_MOUNTS.saturating_sub(view.credentials.len()))
    {
        let known = view.credentials.entry(path).or_default();
        *known = known.take().or(at);
    }
    View { has_network: view.has_network.max(later.has_network), ..view }
}

pub(crate) struct Sandboxes {
    live: Live,
    seen: HashMap<SandboxId, Seen>,
    /// The looks that have outlasted their turn, each with the news of its sandbox since.
    slow: HashMap<SandboxId, (Looking, VecDeque<News>)>,
    /// Whether /proc numbers tasks as the recording does.
    proc_is_ours: bool,
    /// Each look that has not returned holds a copy.
    looking: Arc<()>,
    search_budget: Budget,
}

impl Sandboxes {
    pub(crate) fn new(live: Live) -> Self {
        Self {
            live,
            seen: HashMap::new(),
            slow: HashMap::new(),
            proc_is_ours: process::is_our_namespace(),
            looking: Arc::new(()),
            search_budget: Budget::new(Instant::now()),
        }
    }

    pub(crate) fn take(&mut self, news: News) -> Vec<Record> {
        let mut records = Vec::new();
        if let Some((_, waiting)) = self.slow.get_mut(&news.sandbox()) {
            if waiting.len() < QUEUED_PER_SANDBOX || matches!(news, News::Ended(_)) {
                waiting.push_back(news);
            }
            return records;
        }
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
                match self.begin_look(sandbox, role, tid, change) {
                    Some(Ok(looking)) => match looking.result.recv_timeout(TURN) {
                        Err(RecvTimeoutError::Timeout) => {
                            self.slow.insert(sandbox, (looking, VecDeque::new()));
                        }
                        found => records = self.end_look(sandbox, looking, found.ok()),
                    },
                    Some(Err(why)) => {
                        records.extend(self.seen.entry(sandbox).or_default().gap(sandbox, why));
                    }
                    None => {}
                }
            }
        }
        records
    }

    /// Looks again at the tasks that have got a mount or a descriptor since, the longest unchecked first.
    pub(crate) fn recheck(&mut self, time: Duration) -> Vec<Record> {
        let (start, mut records) = (Instant::now(), Vec::new());
        let all = self.seen.iter().flat_map(|(&id, seen)| {
            seen.watched.iter().map(move |(role, &(before, at))| (at, id, role.clone(), before))
        });
        let mut all = Vec::from_iter(all);
        all.sort_by_key(|(at, ..)| *at);
        for (_, sandbox, role, before) in all.into_iter().take_while(|_| start.elapsed() < time) {
            let seen = self.seen.entry(sandbox).or_default();
            let now = before.now();
            if now == Some(before) {
                seen.watched.insert(role, (before, Instant::now()));
                continue;
            }
            // With no look on record, the next task of the sandbox takes an ended one's place.
            seen.watched.remove(&role);
            seen.looks.clear();
            if now.is_some() {
                records.extend(self.take(News::Task {
                    sandbox,
                    role,
                    tid: before.tid,
                    change: TaskChange::Found,
                }));
            }
        }
        records
    }

    pub(crate) fn has_slow_looks(&self) -> bool {
        !self.slow.is_empty()
    }

    /// Ends the slow looks that have returned or run out of time, or `all` of them.
    pub(crate) fn end_slow_looks(&mut self, all: bool) -> Vec<Record> {
        let mut records = Vec::new();
        for (id, (looking, waiting)) in std::mem::take(&mut self.slow) {
            let found = looking.result.try_recv().ok();
            if found.is_none() && !all && looking.began.elapsed() < LOOK_LIMIT {
                self.slow.insert(id, (looking, waiting));
                continue;
            }
            records.extend(self.end_look(id, looking, found));
            records.extend(waiting.into_iter().flat_map(|news| self.take(news)));
        }
        records
    }

    /// `None` if this task can tell nothing new of its sandbox's gates.
    fn begin_look(
        &mut self,
        id: SandboxId,
        role: Role,
        tid: u32,
        change: TaskChange,
    ) -> Option<Result<Looking, Unread>> {
        let seen = self.seen.entry(id).or_default();
        let name = role.clone();
        let (role, is_guest) = if id == SandboxId::OUTSIDE {
            (None, true)
        } else {
            if seen.description.is_none() {
                seen.description = self.live.read(|run| run.sandboxes.get(&id).cloned());
            }
            let traits = Some(seen.description.as_ref()?.traits(&role));
            let traits = traits
                .filter(|it| it.untrusted || it.helps || it.serves_guest || it.shares_memory)?;
            (Some(role), traits.untrusted || traits.helps)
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
        let task = match task {
            Ok(task) => task?,
            Err(why) => return Some(Err(why)),
        };
        // A sentry or a VMM loads its filter last, after it has opened its devices and confined itself.
        let is_settled = !is_guest && task.is_filtered;
        let looks = seen.looks.entry(role.clone()).or_default();
        let subject = (task.identity.clone(), is_settled);
        let is_too_soon =
            looks.len() >= QUICK_LOOKS && seen.last_look.is_some_and(|it| it.elapsed() < TURN);
        if is_too_soon || looks.contains(&subject) {
            return None;
        }
        if looks.len() >= MAX_GATES {
            looks.extract_if(|_| true).take(1).for_each(drop);
        }
        seen.last_look = Some(Instant::now());
        let ((done, result), looking) = (mpsc::channel(), self.looking.clone());
        let search_time = self.search_budget.allowance(Instant::now());
        let _ = thread::Builder::new().name("gates".into()).spawn(move || {
            let _ = done.send(task.look(search_time));
            drop(looking);
        });
        Some(Ok(Looking { name, role, is_guest, subject, began: Instant::now(), result }))
    }

    /// The sandbox's gates, if the look changes them, and its gaps. `found` is `None` if it hung.
    fn end_look(&mut self, id: SandboxId, looking: Looking, found: Option<Look>) -> Vec<Record> {
        let seen = self.seen.entry(id).or_default();
        let Some(found) = found else {
            // What was seen earlier may not hold for the task that could not be read.
            let no_gates = Record::Gates { sandbox: id, roles: Vec::new() };
            return [no_gates].into_iter().chain(seen.gap(id, Unread::Hung)).collect();
        };
        self.search_budget.spend(found.searched);
        let mut records =
            Vec::from_iter(found.unread.into_iter().filter_map(|it| seen.gap(id, it)));
        if let Some(view) = found.view.filter(|_| looking.is_guest && id != SandboxId::OUTSIDE) {
            let view = seen.view.clone().map_or(view.clone(), |earlier| widest(earlier, view));
            if seen.view.as_ref() != Some(&view) {
                records.push(Record::View { sandbox: id, view: seen.view.insert(view).clone() });
            }
        }
        let Some(gates) = found.gates else { return records };
        let gates = if seen.gates.len() < MAX_GATES
            || seen.gates.contains(&Gates { role: looking.role.clone(), ..gates.clone() })
        {
            gates
        } else {
            Gates::default()
        };
        let gates = Gates { role: looking.role, ..gates };
        if let Some(surroundings) = found.surroundings.filter(|_| seen.watched.len() < MAX_ROLES) {
            seen.watched.entry(looking.name).or_insert((surroundings, Instant::now()));
        }
        seen.looks.entry(gates.role.clone()).or_default().insert(looking.subject);
        if !seen.gates.contains(&gates) {
            seen.gates.retain(|earlier| looking.is_guest || earlier.role != gates.role);
            seen.gates.push(gates);
            records.push(Record::Gates { sandbox: id, roles: seen.gates.clone() });
        }
        records
    }
}
