//! Records the gates that the kernel programs cannot see: devices, mounts, sysctls and modules. A gate
//! is anything that can stand between a sandbox and a kernel interface.
//!
//! It only reads, and opens no device. A sandbox controls its own files and could make
//! a read of them hang, so all of this happens on threads that nothing waits for without a limit.

mod descriptors;
mod device_cgroup;
mod devices;
mod engines;
mod files;
mod host_mounts;
mod kernel;
mod mounted;
mod root;
mod sandboxes;
mod search;
mod task;
mod unread;
mod user_namespaces;

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use observatory_core::{
    analysis::exposure::Interface,
    files::Record,
    footprint::{Live, Run},
    model::{Gap, GapKind, Gates, Role, SandboxId, TaskChange},
};

use self::{
    sandboxes::{News, Sandboxes},
    task::Task,
    unread::Unread,
};
use crate::{host::view, sync::lock};

pub(crate) use host_mounts::is_system_path;
pub(crate) use kernel::Build;

/// How often the kernel's settings are read again, and running sandboxes are checked for changes.
const REFRESH: Duration = Duration::from_secs(10);
/// The longest that the end of a recording, or the start of a workload, waits for its gates.
const PATIENCE: Duration = Duration::from_secs(10);
/// The time for one such check. The next goes on with the sandboxes that it left.
const RECHECK_TIME: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// News of one sandbox's tasks beyond this is dropped. If that leaves it with no gates, it gets a gap.
const QUEUED_PER_SANDBOX: usize = 1024;

type Deliver = Box<dyn Fn(Record) + Send>;

/// Where records go, until the recorder is dropped.
#[derive(Clone)]
struct Outlet {
    deliver: Arc<Mutex<Option<Deliver>>>,
    /// Each thread has one, so the channel closes once all have ended.
    _running: Sender<()>,
}

impl Outlet {
    fn send(&self, record: Record) {
        if let Some(deliver) = &*lock(&self.deliver) {
            deliver(record);
        }
    }
}

/// Dropping it waits for the work that is under way. After that, it delivers nothing.
pub(crate) struct Recorder {
    /// Each thread ends when its channel closes.
    channels: Option<(Sender<News>, Sender<()>)>,
    running: Receiver<()>,
    /// How much news of each sandbox's tasks is in the queue.
    queued: Arc<Mutex<HashMap<SandboxId, usize>>>,
    deliver: Arc<Mutex<Option<Deliver>>>,
}

impl Recorder {
    pub(crate) fn start(
        build: Build,
        live: Live,
        deliver: impl Fn(Record) + Send + 'static,
    ) -> Self {
        let deliver = Arc::new(Mutex::new(Some(Box::new(deliver) as Deliver)));
        let ((news, inbox), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
        let (_running, running) = mpsc::channel();
        let outlet = Outlet { deliver: deliver.clone(), _running };
        spawn({
            let outlet = outlet.clone();
            move || follow_kernel(&build, &stopped, &outlet)
        });
        let queued = Arc::<Mutex<HashMap<_, usize>>>::default();
        spawn({
            let queued = queued.clone();
            move || {
                view::enter_cgroup_namespace();
                follow_sandboxes(Sandboxes::new(live), &inbox, &queued, &outlet);
            }
        });
        Self { channels: Some((news, stop)), running, queued, deliver }
    }

    /// Picks out the records after which a sandbox is worth a look. It never blocks.
    pub(crate) fn notice(&self, records: &[Record]) {
        let Some((inbox, _)) = &self.channels else { return };
        for record in records {
            let news = match record {
                Record::Sandbox(sandbox) => News::Described(Box::new(sandbox.clone())),
                Record::SandboxEnd { sandbox, .. } => News::Ended(*sandbox),
                Record::Task(task) if task.change != TaskChange::Exit && task.tid != 0 => {
                    let (sandbox, role) = (task.sandbox, task.role.clone());
                    let mut queued = lock(&self.queued);
                    let count = queued.entry(sandbox).or_default();
                    let news = match *count {
                        ..QUEUED_PER_SANDBOX => {
                            News::Task { sandbox, role, tid: task.tid, change: task.change }
                        }
                        QUEUED_PER_SANDBOX => News::Dropped(sandbox),
                        _ => continue,
                    };
                    *count += 1;
                    news
                }
                _ => continue,
            };
            let _ = inbox.send(news);
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.channels = None;
        let _ = self.running.recv_timeout(PATIENCE);
        lock(&self.deliver).take();
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) {
    if let Err(error) = thread::Builder::new().name("gates".into()).spawn(work) {
        log::warn!("`exposure` will lack the host's settings for this recording: {error}");
    }
}

fn follow_sandboxes(
    mut sandboxes: Sandboxes,
    inbox: &Receiver<News>,
    queued: &Mutex<HashMap<SandboxId, usize>>,
    outlet: &Outlet,
) {
    let send = |records: Vec<Record>| records.into_iter().for_each(|it| outlet.send(it));
    let mut rechecked = Instant::now();
    loop {
        if rechecked.elapsed() >= REFRESH {
            rechecked = Instant::now();
            send(sandboxes.recheck(RECHECK_TIME));
        }
        match inbox.recv_timeout(if sandboxes.has_slow_looks() { POLL_INTERVAL } else { REFRESH }) {
            Ok(news) => {
                match &news {
                    News::Task { sandbox, .. } | News::Dropped(sandbox) => {
                        lock(queued).entry(*sandbox).and_modify(|count| *count -= 1);
                    }
                    News::Ended(sandbox) => drop(lock(queued).remove(sandbox)),
                    News::Described(_) => {}
                }
                send(sandboxes.take(news));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        send(sandboxes.end_slow_looks(false));
    }
    send(sandboxes.recheck(PATIENCE / 4));
    // A look that has hung must get its gap while the recording still waits for us.
    let deadline = Instant::now() + PATIENCE / 2;
    while sandboxes.has_slow_looks() {
        thread::sleep(POLL_INTERVAL);
        send(sandboxes.end_slow_looks(Instant::now() > deadline));
    }
}

fn follow_kernel(build: &Build, stopped: &Receiver<()>, outlet: &Outlet) {
    let (mut last, mut is_over) = (None, false);
    loop {
        let now = build.kernel();
        if last.as_ref() != Some(&now) {
            outlet.send(Record::Kernel(Box::new(now.clone())));
            if last.is_none() && now.sysctls.len() < Interface::sysctls().len() {
                outlet.send(Unread::Sysctls.gap(None));
            }
            last = Some(now);
        }
        if is_over {
            return;
        }
        is_over = stopped.recv_timeout(REFRESH) != Err(RecvTimeoutError::Timeout);
    }
}

/// Waits until a sandbox has been looked at, for a caller whose guest may be about to end.
pub(crate) fn wait_for(live: &Live, sandbox: SandboxId) {
    let deadline = Instant::now() + PATIENCE;
    let is_unread = |gap: &Gap| gap.kind == GapKind::UnreadGates && gap.sandbox == Some(sandbox);
    let is_done = |run: &Run| run.gates.contains_key(&sandbox) || run.gaps().any(is_unread);
    while !live.read(is_done) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(2));
    }
}

/// The gates of a process that waits to become a guest, which may then end before anything can look at it.
pub(crate) fn of_waiting(sandbox: SandboxId, role: Role, pid: u32) -> Vec<Record> {
    let look = match Task::read(pid) {
        Ok(task) => task.map(|task| task.look(search::TIME_LIMIT)).unwrap_or_default(),
        Err(why) => return vec![why.gap(Some(sandbox))],
    };
    let gates = look
        .gates
        .map(|it| Record::Gates { sandbox, roles: vec![Gates { role: Some(role), ..it }] });
    let view = look.view.map(|view| Record::View { sandbox, view });
    look.unread.iter().map(|why| why.gap(Some(sandbox))).chain(gates).chain(view).collect()
}
