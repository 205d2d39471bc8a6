//! Where a container's cgroup goes: near our own, so that it stays inside the limits set on us.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::host::{
    cgroup::{self, Membership},
    mounts::{self, Mount},
};

fn own() -> Result<Vec<Membership>> {
    cgroup::memberships("self").context("cannot read /proc/self/cgroup")
}

/// The `cgroupsPath` of the configuration.
pub(crate) fn path(name: &str) -> Result<String> {
    let unified =
        statfs("/sys/fs/cgroup").is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC);
    Ok(match own()?.iter().find(|it| unified && it.is_v2()) {
        // Beside ours, which has tasks and so can have no controllers below it. The path is
        // absolute because runsc fails on a relative one when we are in the root cgroup.
        Some(ours) => {
            let above = ours.path.parent().unwrap_or(Path::new(""));
            Path::new("/").join(above).join(name).display().to_string()
        }
        // Below ours, in each hierarchy.
        None => name.into(),
    })
}

/// Every folder that a runtime may make for that path, so that it can be listed beforehand.
pub(crate) fn candidates(name: &str) -> Result<BTreeSet<PathBuf>> {
    let mounts = mounts::of("thread-self").context("cannot read the mount table")?;
    Ok(candidates_from(&mounts, &own()?, name))
}

/// Runtimes differ on where a relative path starts: at our cgroup, or at one above it.
fn candidates_from(mounts: &[Mount], own: &[Membership], name: &str) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for mount in mounts {
        let ours = own.iter().filter(|it| it.is_under(mount));
        let above = ours.flat_map(|it| it.path.ancestors());
        found.extend(above.map(|cgroup| mount.point.join(cgroup).join(name)));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn covers_each_hierarchy_from_our_cgroup_up() {
        let mounts = [
            "1 0 0:1 / /c rw - tmpfs tmpfs rw",
            "2 1 0:2 / /c/cpu rw - cgroup cgroup rw,cpu,cpuacct",
            "3 1 0:3 / /c/v\\0402 rw - cgroup2 cgroup2 rw",
        ];
        let mounts = mounts.map(|line| mounts::parse(line).unwrap());
        let found =
            candidates_from(&mounts, &cgroup::parse(b"3:cpu,cpuacct:/\n2:pids:/p\n0::/a/b\n"), "n");
        let expected = ["/c/cpu/n", "/c/v 2/a/b/n", "/c/v 2/a/n", "/c/v 2/n"].map(PathBuf::from);
        assert_eq!(found, BTreeSet::from(expected));
    }
}
