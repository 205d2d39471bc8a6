//! The host's files, mounts and cgroups, as pid 1 sees them. A hardened service has a /tmp of its own,
//! and a pod has its own root and cgroup namespace, so our view may not be the host's.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use nix::sched::{CloneFlags, setns};

use super::{
    mounts::{self, Mount},
    process,
};

/// Whether pid 1 is in another namespace of this kind than we are. It is false also if we may not
/// look into pid 1, since our own view is then the best that we have.
fn differs(namespace: &str) -> bool {
    let [hosts, ours] = ["1", "self"].map(|task| process::namespace(task, namespace));
    hosts.zip(ours).is_some_and(|(hosts, ours)| hosts != ours)
}

static HAS_OTHER_MOUNTS: LazyLock<bool> = LazyLock::new(|| differs("mnt"));

/// Where we find the file that the host has at this absolute path.
pub(crate) fn path(path: impl AsRef<Path>) -> PathBuf {
    match path.as_ref().strip_prefix("/") {
        Ok(rest) if *HAS_OTHER_MOUNTS => Path::new("/proc/1/root").join(rest),
        _ => path.as_ref().to_owned(),
    }
}

/// The host's mounts. Pass a mount point through [`path`] to reach it.
pub(crate) fn mounts() -> Option<Vec<Mount>> {
    mounts::of(if *HAS_OTHER_MOUNTS { "1" } else { "self" })
}

/// From now on, /proc names cgroups to this thread, and to those that it starts, as it does to the
/// host. No thread changes its cgroup.
pub(crate) fn enter_cgroup_namespace() {
    if differs("cgroup")
        && let Ok(namespace) = File::open("/proc/1/ns/cgroup")
        && let Err(error) = setns(namespace, CloneFlags::CLONE_NEWCGROUP)
    {
        log::debug!("cannot enter the host's cgroup namespace: {error}");
    }
}
