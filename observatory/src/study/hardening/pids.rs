//! The `pids.max` layer: reads it for live processes, and makes a cgroup that has it.

use std::{
    ffi::CString,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use observatory_capture::run::{ledger::Made, runtime::RunDir};
use observatory_core::{analysis::sandbox::traits, footprint::Run};

use super::HeldRoles;

pub const LIMIT: u32 = 512;

/// Where the `pids` controller is mounted, under cgroup v1 or v2.
pub fn hierarchy() -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/thread-self/mounts").ok()?;
    let has_pids = |list: &str| list.split([',', ' ', '\n']).any(|name| name == "pids");
    let delegates = |root| fs::read_to_string(format!("{root}/cgroup.subtree_control"));
    mounts.lines().find_map(|mount| match mount.split(' ').collect::<Vec<_>>()[..] {
        [_, root, "cgroup", options, ..] if has_pids(options) => Some(root.into()),
        [_, root, "cgroup2", ..] if delegates(root).is_ok_and(|on| has_pids(&on)) => {
            Some(root.into())
        }
        _ => None,
    })
}

/// Makes a limited cgroup, and returns the file through which a process joins it.
pub fn create(run_dir: &RunDir) -> Result<CString> {
    let cgroup = hierarchy().context("no cgroup hierarchy limits pids")?.join(run_dir.name());
    run_dir.ledger().add(Made::Cgroup(cgroup.clone()))?;
    fs::create_dir(&cgroup)
        .and_then(|()| fs::write(cgroup.join("pids.max"), LIMIT.to_string()))
        .with_context(|| format!("cannot set up the cgroup {}", cgroup.display()))?;
    Ok(CString::new(cgroup.join("cgroup.procs").into_os_string().into_vec())?)
}

/// Which roles of a live sandbox have a limit. A limit on a cgroup that we are in too belongs to the
/// login session, and does not count.
pub fn limited_roles(run: &Run) -> HeldRoles {
    let (root, ours) = (hierarchy(), cgroup_of("self").unwrap_or_default());
    let is_limited = |cgroup: &Path| {
        let limit =
            root.as_ref().map(|root| fs::read_to_string(root.join(cgroup).join("pids.max")));
        !ours.starts_with(cgroup) && limit.is_some_and(|it| it.is_ok_and(|it| it.trim() != "max"))
    };
    let mut coverage = HeldRoles::new();
    for thread in
        run.tree.alive().filter(|thread| traits(run, thread.sandbox, &thread.role).is_exposed())
    {
        if let Some(cgroup) = cgroup_of(&thread.pid.to_string()) {
            *coverage.entry(thread.role.clone()).or_insert(true) &=
                cgroup.ancestors().any(is_limited);
        }
    }
    coverage
}

/// A process's place in the hierarchy, without the leading slash. `None` if it has ended.
fn cgroup_of(pid: &str) -> Option<PathBuf> {
    // Under v1 a process that is ending seems to be in the root cgroup; it has no program by then.
    fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    let table = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let memberships = || table.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let of = |wanted| memberships().find(|(list, _)| list.split(',').any(|name| name == wanted));
    of("pids").or_else(|| of("")).map(|(_, path)| path.into())
}
