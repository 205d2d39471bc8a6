//! Records the gates that the kernel programs cannot see: devices, mounts, sysctls and modules. A gate
//! is anything that can stand between a sandbox and a kernel interface.
//!
//! It only reads /proc and /sys, and opens no device. A sandbox controls its own files and could make
//! a read of them hang, so all of this happens on threads that nothing waits for without a limit.

mod device_cgroup;
mod devices;
mod kernel;
mod sandboxes;
mod task;

use std::{
    sync::{
        Arc, Mutex,
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    },
    thread,
    time::{Duration, Instant},
};

use observatory_core::{
    files::recording::Record,
    footprint::Live,
    model::{SandboxId, TaskChange},
};

use self::sandboxes::{News, Sandboxes};
use crate::sync::lock;

/// How often the kernel's settings are read again.
const REFRESH: Duration = Duration::from_secs(10);
/// The longest that the end of a recording, or the start of a workload, waits for its gates.
const PATIENCE: Duration = Duration::from_secs(10);
/// News beyond this is dropped. The gates that it would have shown stay unknown.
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
        spawn(move || {
            let mut sandboxes = Sandboxes::new(live);
            inbox.iter().filter_map(|news| sandboxes.take(news)).for_each(|it| outlet.send(it));
        });
        Self { channels: Some((news, stop)), running, deliver }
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
            let _ = inbox.try_send(news);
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
