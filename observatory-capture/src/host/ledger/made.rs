//! The kinds of thing that a ledger can list, and how each is removed.

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use nix::mount::{MntFlags, umount2};
use observatory_common::guard::{TIME_TO_DIE, cgroups_below, kill_members};
use serde::{Deserialize, Serialize};

use crate::host::tracefs::Tracefs;

/// Every ledger's name starts so, and so must the name of whatever is listed.
pub(crate) const PREFIX: &str = "observatory-";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Made {
    /// An empty folder with a private mount on it. Removing it deletes no file, so it cannot
    /// reach across a mount.
    MountPoint(PathBuf),
    /// Its members are killed, and the cgroups below it go too.
    Cgroup(PathBuf),
    TracingInstance(String),
    AppArmorProfile(String),
}

impl Made {
    /// Whether its name shows that it is ours: a mistake must never remove somebody else's.
    pub(super) fn is_ours(&self) -> bool {
        match self {
            Self::MountPoint(path) | Self::Cgroup(path) => {
                path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PREFIX))
            }
            Self::TracingInstance(name) | Self::AppArmorProfile(name) => name.starts_with(PREFIX),
        }
    }
}

/// It is not an error if the thing is already gone.
pub(crate) fn remove(made: &Made) -> io::Result<()> {
    let result = match made {
        Made::MountPoint(path) => {
            // After a `kill -9` the mount went with its namespace.
            let _ = umount2(path, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW);
            fs::remove_dir(path)
        }
        Made::Cgroup(path) => cgroup(path),
        Made::TracingInstance(name) => {
            fs::remove_dir(Tracefs::mount()?.root().join("instances").join(name))
        }
        Made::AppArmorProfile(name) => fs::write("/sys/kernel/security/apparmor/.remove", name),
    };
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn cgroup(path: &Path) -> io::Result<()> {
    let started = Instant::now();
    loop {
        cgroups_below(path).try_for_each(|below| cgroup(&below))?;
        match fs::remove_dir(path) {
            Err(error)
                if error.kind() == io::ErrorKind::ResourceBusy
                    && started.elapsed() < TIME_TO_DIE =>
            {
                kill_members(path);
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}
