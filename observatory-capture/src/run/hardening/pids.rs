//! The `pids.max` layer: reads it for live processes, and makes a cgroup that has it.

use std::{
    ffi::CString,
    fmt::Display,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use observatory_core::footprint::Run;

use super::HeldRoles;
use crate::{
    host::{
        cgroup::{memberships, root_with},
        ledger::Made,
        process,
    },
    run::runtime::RunDir,
};

pub(crate) const LIMIT: u32 = 512;

/// Makes a limited cgroup, and returns the file through which a process joins it.
pub(crate) fn create(run_dir: &RunDir) -> Result<CString> {
    let cgroup = root_with("pids").context("no cgroup hierarchy limits pids")?.join(run_dir.name());
    run_dir.ledger().add(Made::Cgroup(cgroup.clone()))?;
    fs::create_dir(&cgroup)
        .and_then(|()| fs::write(cgroup.join("pids.max"), LIMIT.to_string()))
        .with_context(|| format!("cannot set up the cgroup {}", cgroup.display()))?;
    Ok(CString::new(cgroup.join("cgroup.procs").into_os_string().into_vec())?)
}

/// Which roles of a live sandbox have a limit. A limit on a cgroup that we are in too belongs to the
/// login session, and does not count.
pub fn limited_roles(run: &Run, waiting_guest: Option<u32>) -> HeldRoles {
    let (root, ours) = (root_with("pids"), cgroup_of("self").unwrap_or_default());
    let is_limited = |cgroup: &Path| {
        let limit =
            root.as_ref().map(|root| fs::read_to_string(root.join(cgroup).join("pids.max")));
        !ours.starts_with(cgroup) && limit.is_some_and(|it| it.is_ok_and(|it| it.trim() != "max"))
    };
    let mut coverage = HeldRoles::new();
    let exposed =
        run.tree.alive().filter(|thread| run.traits(thread.sandbox, &thread.role).is_exposed());
    for (role, pid) in exposed
        .map(|it| (it.role.clone(), it.pid))
        .chain(waiting_guest.map(|pid| ("guest".into(), pid)))
    {
        if let Some(cgroup) = cgroup_of(pid) {
            *coverage.entry(role).or_insert(true) &= cgroup.ancestors().any(is_limited);
        }
    }
    coverage
}

/// A process's place in the hierarchy, without the leading slash. `None` if it has ended.
fn cgroup_of(task: impl Display) -> Option<PathBuf> {
    // Under v1 a process that is ending seems to be in the root cgroup; it has no program by then.
    fs::read_link(process::path(&task, "exe")).ok()?;
    let all = memberships(task).ok()?;
    let of_v1 = all.iter().find(|it| it.has_v1_controller("pids"));
    Some(of_v1.or(all.iter().find(|it| it.is_v2()))?.path.clone())
}
