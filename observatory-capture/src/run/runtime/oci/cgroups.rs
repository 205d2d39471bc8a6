//! Where a container's cgroup goes: near our own, so that it stays inside the limits set on us.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};

use crate::mounts::{self, Mount};

const OWN: &str = "/proc/self/cgroup";

fn read(path: &str) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {path}"))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The `cgroupsPath` of the configuration.
pub fn path(name: &str) -> Result<PathBuf> {
    let unified =
        statfs("/sys/fs/cgroup").is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC);
    let own = read(OWN)?;
    Ok(match own.lines().find_map(|line| line.strip_prefix("0::")).filter(|_| unified) {
        // Beside ours, which has tasks and so can have no controllers below it. The path is
        // absolute because runsc fails on a relative one when we are in the root cgroup.
        Some(ours) => Path::new(ours).parent().unwrap_or(Path::new("/")).join(name),
        // Below ours, in each hierarchy.
        None => name.into(),
    })
}

/// Every folder that a runtime may make for that path, so that it can be listed beforehand.
pub fn candidates(name: &str) -> Result<BTreeSet<PathBuf>> {
    let mounts = mounts::of("thread-self").context("cannot read the mount table")?;
    Ok(candidates_from(&mounts, &read(OWN)?, name))
}

/// Runtimes differ on where a relative path starts: at our cgroup, or at one above it.
fn candidates_from(mounts: &[Mount], own: &str, name: &str) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for Mount { point, kind, options, .. } in
        mounts.iter().filter(|it| it.kind.starts_with("cgroup"))
    {
        let mounted_here = |controllers: &str| match controllers.split(',').next() {
            Some("") | None => kind == "cgroup2",
            Some(first) => options.split(',').any(|option| option == first),
        };
        let memberships = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        for (_, ours) in memberships.filter(|(controllers, _)| mounted_here(controllers)) {
            let above = Path::new(ours.trim_start_matches('/')).ancestors();
            found.extend(above.map(|cgroup| point.join(cgroup).join(name)));
        }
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
        let found = candidates_from(&mounts, "3:cpu,cpuacct:/\n2:pids:/p\n0::/a/b\n", "n");
        let expected = ["/c/cpu/n", "/c/v 2/a/b/n", "/c/v 2/a/n", "/c/v 2/n"].map(PathBuf::from);
        assert_eq!(found, BTreeSet::from(expected));
    }
}
