//! Which recordings are deleted. The clock may be set at any time, so a file's place and age are fixed
//! when it is first seen.

use std::{
    collections::HashSet,
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, Instant, SystemTime},
};

use jiff::{SignedDuration, Timestamp};

const PREFIX: &str = "watch-";
const SUFFIX: &str = ".obs.zst";

#[derive(Clone, Copy)]
pub(crate) struct Retention {
    pub rotate: Duration,
    pub keep: Duration,
    pub max_bytes: u64,
}

impl Retention {
    /// A recording is closed at this size, so that deleting one never costs most of them.
    pub(crate) fn bytes_per_file(self) -> u64 {
        self.max_bytes / 8
    }
}

struct Kept {
    path: PathBuf,
    seen: Instant,
    age_when_seen: Duration,
}

/// The closed recordings of a folder, oldest first.
pub(crate) struct Archive {
    folder: PathBuf,
    retention: Retention,
    kept: Vec<Kept>,
    /// Whether the folder has been read. Files that appear after that are this run's own.
    is_listed: bool,
}

impl Archive {
    pub(crate) fn new(folder: &Path, retention: Retention) -> Self {
        Self { folder: folder.to_owned(), retention, kept: Vec::new(), is_listed: false }
    }

    /// The name for a recording that starts at this time. It is never that of an earlier one.
    pub(crate) fn free_path(&self, mut time: Timestamp) -> PathBuf {
        loop {
            let name = format!("{PREFIX}{}{SUFFIX}", time.strftime("%Y%m%dT%H%M%S%.3fZ"));
            let path = self.folder.join(name);
            if path.symlink_metadata().is_err() {
                return path;
            }
            time += SignedDuration::from_millis(1);
        }
    }

    /// Deletes our own recordings, oldest first, until they are within the limits. With
    /// `for_another`, it leaves room for one more.
    pub(crate) fn prune(&mut self, for_another: bool) {
        self.find_new();
        let Retention { keep, max_bytes, .. } = self.retention;
        let mut total = if for_another { self.retention.bytes_per_file() } else { 0 };
        self.kept.reverse();
        self.kept.retain(|file| {
            let Ok(facts) = file.path.symlink_metadata() else { return false };
            total += facts.len();
            let is_due = total > max_bytes || file.age_when_seen + file.seen.elapsed() > keep;
            !(is_due && fs::remove_file(&file.path).is_ok())
        });
        self.kept.reverse();
    }

    fn find_new(&mut self) {
        let known = HashSet::<&PathBuf>::from_iter(self.kept.iter().map(|file| &file.path));
        let (now, mut found) = (SystemTime::now(), Vec::new());
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let Some(named) = time_in_name(&path).filter(|_| !known.contains(&path)) else {
                continue;
            };
            let Ok(written) = entry.metadata().and_then(|facts| facts.modified()) else { continue };
            if written > now {
                // From now on it ages, and later runs know that their recordings are newer.
                let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
                let file = File::options().read(true).custom_flags(flags).open(&path);
                let _ = file.and_then(|file| file.set_modified(now));
            }
            let age = now.duration_since(written).ok().filter(|_| !self.is_listed);
            found.push((
                SystemTime::from(named).min(written).min(now),
                path,
                age.unwrap_or_default(),
            ));
        }
        found.sort();
        self.is_listed = true;
        let kept = |(_, path, age_when_seen)| Kept { path, seen: Instant::now(), age_when_seen };
        self.kept.extend(found.into_iter().map(kept));
    }
}

/// `None` for a file that is not one of our recordings.
fn time_in_name(path: &Path) -> Option<Timestamp> {
    path.file_name()?.to_str()?.strip_prefix(PREFIX)?.strip_suffix(SUFFIX)?.parse().ok()
}
