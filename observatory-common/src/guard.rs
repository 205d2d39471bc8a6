//! What `run` shares with its guard: a process on the host that stops the sandbox if `run` cannot.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::protocol::Frame;

/// How long killed tasks may take to go.
pub const TIME_TO_DIE: Duration = Duration::from_secs(10);

/// What the guard reads on its standard input. When that input ends, it stops the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// The members of this cgroup belong to the sandbox.
    Cgroup(PathBuf),
    /// The members of this process group belong to the sandbox.
    ProcessGroup(i32),
    /// Stop the sandbox after this time, unless another such order comes first.
    StopAfter(Duration),
}

impl Frame for Order {
    const MARKER: &str = "@guard ";
}

pub fn cgroups_below(cgroup: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|dir| dir.path())
}

/// Kills the processes in a cgroup and in those below it. Returns how many there were.
pub fn kill_members(cgroup: &Path) -> usize {
    let mut found = cgroups_below(cgroup).map(|below| kill_members(&below)).sum();
    let members = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    // A member outside our pid namespace reads as 0, which to `kill` means our own group.
    for pid in members.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 0) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::kill(pid, libc::SIGKILL) };
        found += 1;
    }
    // Under cgroup v1 a frozen task does not die, and runc freezes a container while it sets it up.
    let freezer = cgroup.join("freezer.state");
    if freezer.exists() {
        let _ = fs::write(freezer, "THAWED");
    }
    found
}
