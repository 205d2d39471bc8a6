//! The `pids.max` layer: reads it for live processes, and makes a cgroup that has it.

use std::{
    ffi::CString,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use observatory_capture::{
    ledger::Made,
    mounts::{self, Mount},
    run::runtime::RunDir,
};
use observatory_core::{analysis::sandbox::traits, footprint::Run};

use super::HeldRoles;

pub const LIMIT: u32 = 512;

/// Where the `pids` controller is mounted, under cgroup v1 or v2.
pub fn hierarchy() -> Option<PathBuf> {
    let has_pids = |list: &str| list.split([',', ' ', '\n']).any(|name| name == "pids");
    let limits_pids = |mount: &Mount| match mount.kind.as_str() {
        "cgroup" => has_pids(&mount.options),
        "cgroup2" => fs::read_to_string(mount.point.join("cgroup.subtree_control"))
            .is_ok_and(|enabled| has_pids(&enabled)),
        _ => false,
    };
    mounts::of("thread-self")?.into_iter().find(limits_pids).map(|mount| mount.point)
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
