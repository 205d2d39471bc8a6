//! The host's files, mounts and cgroups, as pid 1 sees them. A hardened service has a /tmp of its own,
//! and a pod has its own root and cgroup namespace, so our view may not be the host's.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use nix::sched::{CloneFlags, setns};

use crate::mounts::{self, Mount};

/// False also if we may not look into pid 1. Our own view is then the best that we have.
fn differs(namespace: &str) -> bool {
    let of = |task| fs::read_link(format!("/proc/{task}/ns/{namespace}"));
    matches!((of("1"), of("self")), (Ok(hosts), Ok(ours)) if hosts != ours)
}

static HAS_OTHER_MOUNTS: LazyLock<bool> = LazyLock::new(|| differs("mnt"));

/// Where we find the file that the host has at this absolute path.
pub fn path(path: impl AsRef<Path>) -> PathBuf {
    match path.as_ref().strip_prefix("/") {
        Ok(rest) if *HAS_OTHER_MOUNTS => Path::new("/proc/1/root").join(rest),
        _ => path.as_ref().to_owned(),
    }
}

/// Their mount points are for [`path`].
pub fn mounts() -> Option<Vec<Mount>> {
    mounts::of(if *HAS_OTHER_MOUNTS { "1" } else { "self" })
}

/// From now on, /proc names cgroups to this thread, and to those that it starts, as it does to the
/// host. No thread changes its cgroup.
pub fn enter_cgroup_namespace() {
    if differs("cgroup")
        && let Ok(namespace) = File::open("/proc/1/ns/cgroup")
        && let Err(error) = setns(namespace, CloneFlags::CLONE_NEWCGROUP)
    {
        log::debug!("cannot enter the host's cgroup namespace: {error}");
    }
}
