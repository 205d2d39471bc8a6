//! Records the gates that the kernel programs cannot see: devices, mounts, sysctls and modules. A gate
//! is anything that can stand between a sandbox and a kernel interface.
//!
//! It only reads, and opens no device. A sandbox controls its own files and could make
//! a read of them hang, so all of this happens on threads that nothing waits for without a limit.

mod device_cgroup;
mod devices;
mod kernel;
mod root;
mod sandboxes;
mod task;
mod unread;

use std::{
    collections::BTreeSet,
    mem,
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender, TrySendError},
    },
    thread,
    time::{Duration, Instant},
};

use observatory_core::{
    analysis::exposure::Interface,
    files::recording::Record,
    footprint::Live,
    model::{SandboxId, TaskChange},
};

use self::{
    sandboxes::{News, Sandboxes},
    unread::Unread,
};
use crate::{host_view, sync::lock};

/// How often the kernel's settings are read again.
const REFRESH: Duration = Duration::from_secs(10);
/// The longest that the end of a recording, or the start of a workload, waits for its gates.
const PATIENCE: Duration = Duration::from_secs(10);
/// News beyond this is dropped. A sandbox that is left with no gates gets a gap.
const QUEUED: usize = 16_384;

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
pub struct Recorder {
    /// Each thread ends when its channel closes.
    channels: Option<(SyncSender<News>, Sender<()>)>,
    running: Receiver<()>,
    /// The sandboxes whose news did not fit in the queue.
    dropped: Arc<Mutex<BTreeSet<SandboxId>>>,
    deliver: Arc<Mutex<Option<Deliver>>>,
}

impl Recorder {
    pub fn start(live: Live, deliver: impl Fn(Record) + Send + 'static) -> Self {
        let deliver = Arc::new(Mutex::new(Some(Box::new(deliver) as Deliver)));
        let ((news, inbox), (stop, stopped)) = (mpsc::sync_channel(QUEUED), mpsc::channel());
        let (_running, running) = mpsc::channel();
        let outlet = Outlet { deliver: deliver.clone(), _running };
        spawn({
            let outlet = outlet.clone();
            move || follow_kernel(&stopped, &outlet)
        });
        let dropped = Arc::<Mutex<BTreeSet<_>>>::default();
        spawn({
            let dropped = dropped.clone();
            move || {
                host_view::enter_cgroup_namespace();
                let mut sandboxes = Sandboxes::new(live);
                for news in inbox {
                    let dropped = mem::take(&mut *lock(&dropped)).into_iter().map(News::Dropped);
                    let all = dropped.chain([news]);
                    all.flat_map(|news| sandboxes.take(news)).for_each(|it| outlet.send(it));
                }
            }
        });
        Self { channels: Some((news, stop)), running, dropped, deliver }
    }

    /// Picks out the records after which a sandbox is worth a look. It never blocks.
    pub fn notice(&self, records: &[Record]) {
        let Some((inbox, _)) = &self.channels else { return };
        for record in records {
            let news = match record {
                Record::Sandbox(sandbox) => News::Described(Box::new(sandbox.clone())),
                Record::SandboxEnd { sandbox, .. } => News::Ended(*sandbox),
                Record::Task(task) if task.change != TaskChange::Exit && task.tid != 0 => {
                    let (sandbox, role) = (task.sandbox, task.role.clone());
                    News::Task { sandbox, role, tid: task.tid, change: task.change }
                }
                _ => continue,
            };
            if let Err(TrySendError::Full(News::Task { sandbox, .. })) = inbox.try_send(news) {
                lock(&self.dropped).insert(sandbox);
            }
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

fn follow_kernel(stopped: &Receiver<()>, outlet: &Outlet) {
    let (build, mut last, mut is_over) = (kernel::Build::read(), None, false);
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
pub fn wait_for(live: &Live, sandbox: SandboxId) {
    let deadline = Instant::now() + PATIENCE / 5;
    while !live.read(|run| run.gates.contains_key(&sandbox)) && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}
