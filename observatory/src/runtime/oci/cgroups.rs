//! Where a runtime may put the cgroup of a container, so that it can be listed before it is made.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

pub fn candidates(name: &str) -> Result<BTreeSet<PathBuf>> {
    let read = |path| fs::read(path).with_context(|| format!("cannot read {path}"));
    let (mounts, own) = (read("/proc/thread-self/mounts")?, read("/proc/self/cgroup")?);
    Ok(candidates_from(&String::from_utf8_lossy(&mounts), &String::from_utf8_lossy(&own), name))
}

/// A relative cgroup path keeps the container inside our own limits. Runtimes resolve it below our
/// cgroup (v1), beside it (v2), or from the root.
fn candidates_from(mounts: &str, own: &str, name: &str) -> BTreeSet<PathBuf> {
    let mut found = BTreeSet::new();
    for mount in mounts.lines() {
        let [_, root, kind @ ("cgroup" | "cgroup2"), options, ..] =
            mount.split(' ').collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let mounted_here = |controllers: &str| match controllers.split(',').next() {
            Some("") | None => kind == "cgroup2",
            Some(first) => options.split(',').any(|option| option == first),
        };
        let memberships = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        for (_, ours) in memberships.filter(|(controllers, _)| mounted_here(controllers)) {
            let above = Path::new(ours.trim_start_matches('/')).ancestors();
            found.extend(above.map(|cgroup| Path::new(root).join(cgroup).join(name)));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn covers_each_hierarchy_from_our_cgroup_up() {
        let mounts = "tmpfs /c tmpfs rw 0 0\ncgroup /c/cpu cgroup rw,cpu,cpuacct 0 0\n\
                      cgroup2 /c/v2 cgroup2 rw 0 0\n";
        let found = candidates_from(mounts, "3:cpu,cpuacct:/\n2:pids:/p\n0::/a/b\n", "n");
        let expected = ["/c/cpu/n", "/c/v2/a/b/n", "/c/v2/a/n", "/c/v2/n"].map(PathBuf::from);
        assert_eq!(found, BTreeSet::from(expected));
    }
}
