//! The folder that `-o` names. A thread of its own writes there, since a disk may block for any time.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
        mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use observatory_capture::kernel::collect::lock;
use observatory_core::files::{
    output::{self, Access},
    printable,
    recording::{Record, Writer},
};

const PREFIX: &str = "watch-";
const SUFFIX: &str = ".obs.zst";
/// A recording has this name until its first records are in it, so that every recording opens.
const NEXT: &str = ".next.zst";
/// Locked while `watch` runs. Its modification time says when `watch` last ran, since that can be set
/// even on a full disk.
const LOCK: &str = "watch.lock";
const BASELINES: &str = "baselines";
/// Any user can make up kinds of sandbox. Later ones are learnt, but not saved.
const MAX_BASELINES: usize = 10_000;
const HEARTBEAT: Duration = Duration::from_millis(500);
const QUEUED_JOBS: usize = 256;
/// At the end, a disk that takes longer than this is given up.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub struct Retention {
    pub rotate: Duration,
    pub keep: Duration,
    pub max_bytes: u64,
}

impl Retention {
    /// A recording is closed at this size, so that deleting one never costs most of them.
    pub fn bytes_per_file(self) -> u64 {
        self.max_bytes / 8
    }
}

enum Job {
    Write(Vec<Record>),
    /// Ends the open recording with the first records, and starts the next with the second.
    Rotate(Vec<Record>, Timestamp, Vec<Record>),
    SaveBaseline(String, String),
}

pub enum Report {
    Opened,
    /// The open recording has been given up.
    Failed(anyhow::Error),
}

#[derive(Default)]
struct Shared {
    /// The size of the open recording.
    bytes: AtomicU64,
    /// The baselines that could not be written.
    unsaved: Mutex<Vec<String>>,
}

pub struct Folder {
    path: PathBuf,
    pub retention: Retention,
    last_seen: Option<Timestamp>,
    jobs: SyncSender<Job>,
    reports: Receiver<Report>,
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
}

impl Folder {
    pub fn open(path: &Path, retention: Retention) -> Result<Self> {
        output::create_private_dir(&path.join(BASELINES))?;
        let lock_path = path.join(LOCK);
        let last_seen = lock_path.symlink_metadata().and_then(|it| it.modified()).ok();
        let lock = open_lock(&lock_path).with_context(|| {
            format!("cannot write in {}; give -o a folder that you may write to", printable(path))
        })?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!(
                "another `observatory watch` is using {}; give -o another folder",
                printable(path)
            );
        }
        let ((jobs, queue), (reporter, reports)) =
            (mpsc::sync_channel(QUEUED_JOBS), mpsc::channel());
        let shared = Arc::<Shared>::default();
        let disk = Disk {
            path: path.to_owned(),
            retention,
            lock,
            open: None,
            reporter,
            shared: shared.clone(),
        };
        Ok(Self {
            path: path.to_owned(),
            retention,
            last_seen: last_seen.and_then(|time| time.try_into().ok()),
            jobs,
            reports,
            shared,
            thread: thread::Builder::new().name("disk".into()).spawn(move || disk.work(&queue))?,
        })
    }

    pub fn baselines(&self) -> PathBuf {
        self.path.join(BASELINES)
    }

    /// When `watch` last ran with this folder, if it ever did.
    pub fn last_seen(&self) -> Option<Timestamp> {
        self.last_seen
    }

    pub fn bytes_written(&self) -> u64 {
        self.shared.bytes.load(Ordering::Relaxed)
    }

    /// This, [`Self::rotate`] and [`Self::save_baseline`] return false if the disk is too far behind to take more.
    pub fn write(&self, records: Vec<Record>) -> bool {
        self.jobs.try_send(Job::Write(records)).is_ok()
    }

    pub fn rotate(&self, last: Vec<Record>, started: Timestamp, first: Vec<Record>) -> bool {
        self.jobs.try_send(Job::Rotate(last, started, first)).is_ok()
    }

    pub fn save_baseline(&self, name: &str, text: &str) -> bool {
        self.jobs.try_send(Job::SaveBaseline(name.to_owned(), text.to_owned())).is_ok()
    }

    pub fn take_unsaved(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.shared.unsaved))
    }

    pub fn reports(&self) -> Vec<Report> {
        self.reports.try_iter().collect()
    }

    /// Waits for all that was handed over, and returns the last reports.
    pub fn close(self) -> Vec<Report> {
        drop(self.jobs);
        let started = Instant::now();
        while !self.thread.is_finished() {
            if started.elapsed() > PATIENCE {
                return vec![Report::Failed(anyhow::anyhow!("timed out waiting for the disk"))];
            }
            thread::sleep(Duration::from_millis(1));
        }
        self.reports.try_iter().collect()
    }
}

fn open_lock(path: &Path) -> std::io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    File::options().append(true).create(true).mode(0o600).custom_flags(flags).open(path)
}

struct Disk {
    path: PathBuf,
    retention: Retention,
    lock: File,
    open: Option<(Writer, PathBuf)>,
    reporter: Sender<Report>,
    shared: Arc<Shared>,
}

impl Disk {
    fn work(mut self, jobs: &Receiver<Job>) {
        // Only a watch that has begun to record counts as having run.
        let mut beat: Option<Instant> = None;
        loop {
            let done = match jobs.recv_timeout(HEARTBEAT) {
                Ok(Job::Write(records)) => self.write(&records),
                Ok(Job::Rotate(last, started, first)) => self.rotate(&last, started, &first),
                Ok(Job::SaveBaseline(name, text)) => {
                    self.save_baseline(name, &text);
                    Ok(())
                }
                Err(RecvTimeoutError::Timeout) if beat.is_none() => continue,
                Err(RecvTimeoutError::Timeout) => Ok(()),
                Err(RecvTimeoutError::Disconnected) => break,
            };
            self.report(done);
            if beat.is_none_or(|beat| beat.elapsed() >= HEARTBEAT) {
                let _ = self.lock.set_modified(SystemTime::now());
                beat = Some(Instant::now());
            }
        }
        let closed = self.close();
        self.report(closed);
        if beat.is_some() {
            let _ = self.lock.set_modified(SystemTime::now());
            self.prune(0);
        }
        // Closing would not do: a child that detaches our probes may hold the file open.
        let _ = self.lock.unlock();
    }

    fn report(&mut self, done: Result<()>) {
        if let Err(error) = done {
            self.open = None;
            let _ = self.reporter.send(Report::Failed(error));
        }
    }

    fn write(&mut self, records: &[Record]) -> Result<()> {
        let Some((writer, path)) = &mut self.open else { return Ok(()) };
        let written = records.iter().try_for_each(|record| writer.write(record));
        // The writer knows the file only by the name that it first had.
        written.map_err(|error| {
            anyhow::anyhow!("cannot write {}: {}", printable(path), error.root_cause())
        })?;
        self.shared.bytes.store(path.metadata().map_or(0, |it| it.len()), Ordering::Relaxed);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.open.take().map_or(Ok(()), |(writer, _)| writer.finish())
    }

    fn rotate(&mut self, last: &[Record], started: Timestamp, first: &[Record]) -> Result<()> {
        self.write(last)?;
        self.close()?;
        self.prune(self.retention.bytes_per_file());
        let next = self.path.join(NEXT);
        let mut writer = Writer::create(&next)?;
        first.iter().try_for_each(|record| writer.write(record))?;
        let name = format!("{PREFIX}{}{SUFFIX}", started.strftime("%Y%m%dT%H%M%S%.3fZ"));
        let path = self.path.join(name);
        fs::rename(&next, &path).with_context(|| format!("cannot create {}", printable(&path)))?;
        self.shared.bytes.store(0, Ordering::Relaxed);
        self.open = Some((writer, path));
        let _ = self.reporter.send(Report::Opened);
        Ok(())
    }

    /// Deletes our own recordings, oldest first, until they are within the limits with room to `spare`.
    fn prune(&self, spare: u64) {
        let is_ours = |name: &str| {
            let time = name.strip_prefix(PREFIX).and_then(|rest| rest.strip_suffix(SUFFIX));
            time.is_some_and(|time| time.parse::<Timestamp>().is_ok())
        };
        let entries = fs::read_dir(&self.path).into_iter().flatten().flatten();
        let mut files =
            Vec::from_iter(entries.filter(|it| it.file_name().to_str().is_some_and(is_ours)));
        files.sort_by_key(fs::DirEntry::file_name);
        let mut total = spare;
        for file in files.iter().rev() {
            let Ok(facts) = file.metadata() else { continue };
            total += facts.len();
            let age =
                facts.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default();
            if total > self.retention.max_bytes || age > self.retention.keep {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    fn save_baseline(&self, name: String, text: &str) {
        let folder = self.path.join(BASELINES);
        let (path, count) =
            (folder.join(&name), || fs::read_dir(&folder).map_or(0, Iterator::count));
        let has_room = path.exists() || count() < MAX_BASELINES;
        if has_room && output::replace(&path, Access::Private, text.as_bytes()).is_err() {
            lock(&self.shared.unsaved).push(name);
        }
    }
}
