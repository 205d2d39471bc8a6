//! A locked list of what this process has made on the host, so that nothing outlives it for long.
//!
//! A thing is listed before it is made, and removed when the [`Ledger`] is dropped. After a
//! `kill -9` the kernel frees the lock, and the next ledger to open clears that list. A list whose
//! lock is held belongs to a live process, and is never touched.

mod made;

use std::{
    fs::{self, DirBuilder, File},
    io::{self, BufRead, BufReader, Seek, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use observatory_common::guard::kill_members;

pub(crate) use self::made::Made;
use self::made::{PREFIX, remove};

/// It is emptied at boot, as is everything that a list can name.
pub(crate) const FOLDER: &str = "/run/observatory";

const EXTENSION: &str = "list";

pub(crate) struct Ledger {
    name: String,
    path: PathBuf,
    /// Locked for as long as it is open.
    list: File,
}

impl Ledger {
    /// Clears what dead processes left, and starts an empty list.
    pub(crate) fn open() -> Result<Self> {
        Self::open_in(Path::new(FOLDER))
            .with_context(|| format!("cannot write in {FOLDER}; run as root, with sudo"))
    }

    fn open_in(folder: &Path) -> io::Result<Self> {
        // A sandbox in a user namespace must be able to pass through it.
        DirBuilder::new().recursive(true).mode(0o711).create(folder)?;
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == EXTENSION)
                && let Ok(list) = File::open(&path)
                && list.try_lock().is_ok()
            {
                drop(Self { name: String::new(), path, list });
            }
        }
        loop {
            let name = format!("{PREFIX}{:012x}", fastrand::u64(..1 << 48));
            let path = folder.join(&name).with_extension(EXTENSION);
            let list =
                File::options().read(true).append(true).create_new(true).mode(0o600).open(&path)?;
            list.lock()?;
            // Until it was locked, another process could take it for a dead one's.
            if list.metadata()?.nlink() > 0 {
                return Ok(Self { name, path, list });
            }
        }
    }

    /// Unique on this host. Name what you make after it.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Call it before making the thing. One that is never made does no harm.
    pub(crate) fn add(&self, made: Made) -> Result<()> {
        ensure!(made.is_ours(), "the name of {made:?} must start with {PREFIX}");
        let line = serde_json::to_string(&made)? + "\n";
        (&self.list)
            .write_all(line.as_bytes())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// Kills the members of the listed cgroups.
    pub(crate) fn kill_members(&self) {
        for cgroup in self.cgroups() {
            kill_members(&cgroup);
        }
    }

    pub(crate) fn cgroups(&self) -> impl Iterator<Item = PathBuf> {
        self.listed().into_iter().filter_map(|made| match made {
            Made::Cgroup(path) => Some(path),
            _ => None,
        })
    }

    fn listed(&self) -> Vec<Made> {
        let _ = (&self.list).rewind();
        let lines = BufReader::new(&self.list).lines().map_while(Result::ok);
        lines.filter_map(|line| serde_json::from_str(&line).ok()).filter(Made::is_ours).collect()
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // In every hierarchy first: a task that one has frozen cannot leave the others.
        self.kill_members();
        let mut cleared = true;
        for made in self.listed().iter().rev() {
            if let Err(error) = remove(made) {
                log::warn!("cannot remove {made:?}: {error}; the next run will try again");
                cleared = false;
            }
        }
        if cleared {
            let _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_folder(parent: &Path) -> (Ledger, PathBuf) {
        let ledger = Ledger::open_in(parent).unwrap();
        let folder = parent.join(ledger.name());
        ledger.add(Made::MountPoint(folder.clone())).unwrap();
        fs::create_dir(&folder).unwrap();
        (ledger, folder)
    }

    #[test]
    fn opening_clears_a_dead_list_and_spares_a_live_one() {
        let parent = tempfile::tempdir().unwrap();
        let (live, kept) = with_folder(parent.path());
        let (dead, left) = with_folder(parent.path());
        dead.list.unlock().unwrap();
        std::mem::forget(dead);

        drop(Ledger::open_in(parent.path()).unwrap());
        assert!(kept.exists() && !left.exists());
        drop(live);
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    }

    #[test]
    fn never_deletes_a_file_or_lists_what_is_not_ours() {
        let parent = tempfile::tempdir().unwrap();
        let (ledger, folder) = with_folder(parent.path());
        assert!(ledger.add(Made::MountPoint(parent.path().join("other"))).is_err());
        fs::write(folder.join("file"), "").unwrap();
        drop(ledger);
        assert!(folder.join("file").exists());
    }
}
