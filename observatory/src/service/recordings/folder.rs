//! The folder that `-o` names. A thread of its own writes the recordings, since a disk may block for
//! any time.

use std::{
    fs::{self, File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, AtomicUsize, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use observatory_capture::lock;
use observatory_core::{
    files::{Record, Writer},
    model::{Millis, Text},
};
use observatory_support::files::{output, printable};

use super::retention::{Archive, Retention};

/// A recording has this name until its first records are in it, so that every recording opens.
const NEXT: &str = ".next.zst";
/// Locked while `watch` runs. Its modification time says until when `watch` last watched, since that
/// can be set even on a full disk.
const LOCK: &str = "watch.lock";
const BASELINES: &str = "baselines";
const HEARTBEAT: Duration = Duration::from_millis(500);
const QUEUED_JOBS: usize = 256;

pub(crate) enum Job {
    Write(Vec<Record>),
    /// Ends the open recording with `last`, and starts the next with `first`.
    Rotate {
        last: Vec<Record>,
        started: Timestamp,
        first: Vec<Record>,
    },
    /// Ends the open recording with these records. No job follows.
    Close(Vec<Record>),
}

pub(crate) enum Report {
    /// The recording that starts at this tick has got this path.
    Opened(Millis, Text),
    /// The open recording has been given up, and this was its last tick.
    Failed(anyhow::Error, Millis),
}

#[derive(Default)]
struct Shared {
    /// The size of the open recording.
    bytes: AtomicU64,
    pending: AtomicUsize,
    /// The last tick that is in a file.
    written_until: Mutex<Millis>,
    /// What the lock's modification time is to be set to.
    watched_until: Mutex<Option<Timestamp>>,
}

pub(crate) struct Folder {
    path: PathBuf,
    pub retention: Retention,
    last_seen: Option<Timestamp>,
    lock: Arc<File>,
    jobs: Sender<(Job, Millis)>,
    reports: Receiver<Report>,
    shared: Arc<Shared>,
}

impl Folder {
    pub(crate) fn open(path: &Path, retention: Retention) -> Result<Self> {
        output::create_private_dir(&path.join(BASELINES))?;
        let lock_path = path.join(LOCK);
        let last_seen = lock_path.symlink_metadata().and_then(|it| it.modified()).ok();
        let lock = Arc::new(open_lock(&lock_path).with_context(|| {
            format!("cannot write in {}; give -o a folder that you may write to", printable(path))
        })?);
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!(
                "another `observatory watch` is using {}; give -o another folder",
                printable(path)
            );
        }
        let ((jobs, queue), (reporter, reports)) = (mpsc::channel(), mpsc::channel());
        let shared = Arc::<Shared>::default();
        let disk = Disk {
            next: path.join(NEXT),
            archive: Archive::new(path, retention),
            lock: lock.clone(),
            open: None,
            reporter,
            shared: shared.clone(),
        };
        thread::Builder::new().name("disk".into()).spawn(move || disk.work(&queue))?;
        let last_seen = last_seen.and_then(|time| time.try_into().ok());
        Ok(Self { path: path.to_owned(), retention, last_seen, lock, jobs, reports, shared })
    }

    pub(crate) fn baselines(&self) -> PathBuf {
        self.path.join(BASELINES)
    }

    /// Until when `watch` last watched with this folder, if it ever did.
    pub(crate) fn last_seen(&self) -> Option<Timestamp> {
        self.last_seen
    }

    /// Sets what [`Self::last_seen`] gives the next run.
    pub(crate) fn set_last_seen(&self, time: Timestamp) {
        *lock(&self.shared.watched_until) = Some(time);
    }

    pub(crate) fn bytes_written(&self) -> u64 {
        self.shared.bytes.load(Ordering::Relaxed)
    }

    pub(crate) fn written_until(&self) -> Millis {
        *lock(&self.shared.written_until)
    }

    /// How many jobs the disk has yet to do.
    pub(crate) fn pending(&self) -> usize {
        self.shared.pending.load(Ordering::SeqCst)
    }

    /// `tick` is the last that the job holds. Returns false if the disk is too far behind to take it.
    pub(crate) fn send(&self, job: Job, tick: Millis) -> bool {
        if self.pending() >= QUEUED_JOBS && !matches!(job, Job::Close(_)) {
            return false;
        }
        self.shared.pending.fetch_add(1, Ordering::SeqCst);
        self.jobs.send((job, tick)).is_ok()
    }

    pub(crate) fn reports(&self) -> Vec<Report> {
        self.reports.try_iter().collect()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing would not do: a child that detaches our probes may hold the file open.
        let _ = self.lock.unlock();
    }
}

fn open_lock(path: &Path) -> std::io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(path)
}

struct Disk {
    next: PathBuf,
    archive: Archive,
    lock: Arc<File>,
    open: Option<(Writer, PathBuf)>,
    reporter: Sender<Report>,
    shared: Arc<Shared>,
}

impl Disk {
    fn work(mut self, jobs: &Receiver<(Job, Millis)>) {
        loop {
            let job = jobs.recv_timeout(HEARTBEAT);
            let watched_until = lock(&self.shared.watched_until).take();
            let _ = watched_until.map(|time| self.lock.set_modified(time.into()));
            let done = match job {
                Ok((Job::Write(records), tick)) => self.write(&records, tick),
                Ok((Job::Rotate { last, started, first }, tick)) => {
                    self.close(&last, tick).and_then(|()| self.start(started, &first, tick))
                }
                Ok((Job::Close(last), tick)) => {
                    let closed = self.close(&last, tick);
                    self.archive.prune(false);
                    closed
                }
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            if let Err(error) = done {
                self.open = None;
                let written_until = *lock(&self.shared.written_until);
                let _ = self.reporter.send(Report::Failed(error, written_until));
            }
            self.shared.pending.fetch_sub(1, Ordering::SeqCst);
        }
    }

    fn write(&mut self, records: &[Record], tick: Millis) -> Result<()> {
        let Some((writer, path)) = &mut self.open else { return Ok(()) };
        let written = records.iter().try_for_each(|record| writer.write(record));
        written.map_err(|error| cannot_write(path, &error.into()))?;
        self.shared.bytes.store(path.metadata().map_or(0, |it| it.len()), Ordering::Relaxed);
        *lock(&self.shared.written_until) = tick;
        Ok(())
    }

    fn close(&mut self, last: &[Record], tick: Millis) -> Result<()> {
        self.write(last, tick)?;
        let Some((writer, path)) = self.open.take() else { return Ok(()) };
        writer.finish().map_err(|error| cannot_write(&path, &error.into()))
    }

    fn start(&mut self, started: Timestamp, first: &[Record], tick: Millis) -> Result<()> {
        self.archive.prune(true);
        // What a failed start left there is no recording, and must not be kept as one.
        let _ = fs::remove_file(&self.next);
        let mut writer = Writer::create(&self.next)?;
        first.iter().try_for_each(|record| writer.write(record))?;
        let path = self.archive.free_path(started);
        fs::rename(&self.next, &path)
            .with_context(|| format!("cannot create {}", printable(&path)))?;
        self.shared.bytes.store(0, Ordering::Relaxed);
        let _ = self.reporter.send(Report::Opened(tick, printable(&path)));
        self.open = Some((writer, path));
        Ok(())
    }
}

/// The writer knows its file only by the name that the file first had.
fn cannot_write(path: &Path, error: &anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("cannot write {}: {}", printable(path), error.root_cause())
}
