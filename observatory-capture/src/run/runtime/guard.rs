//! Starts the process that stops a sandbox when we cannot: we may be killed, suspended or blocked.
//!
//! The runtime dies with us, but a container outlives its runtime, and a hostile guest need not
//! obey the agent.

use std::{
    fs::File,
    io::{self, Write},
    os::unix::{fs::OpenOptionsExt, process::CommandExt},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use nix::unistd::{Pid, setsid};
use observatory_common::{guard::Order, protocol::Frame};

use super::{AGENT, RunDir};

/// The guard acts this long after a time-out, so that as a rule we stop the sandbox ourselves.
const GRACE: Duration = Duration::from_secs(1);

/// Dropping it ends the guard, and leaves the sandbox alone.
pub(crate) struct Guard(Child);

impl Guard {
    /// Call it once every cgroup of the sandbox is in the ledger.
    pub(crate) fn start(run_dir: &RunDir) -> Result<Self> {
        let guard = Self(spawn(run_dir).context("cannot start the sandbox's guard process")?);
        run_dir.ledger().cgroups().for_each(|cgroup| guard.send(&Order::Cgroup(cgroup)));
        Ok(guard)
    }

    pub(crate) fn add_process_group(&self, leader: Pid) {
        self.send(&Order::ProcessGroup(leader.as_raw()));
    }

    /// Replaces the earlier time-out.
    pub(crate) fn stop_after(&self, patience: Duration) {
        self.send(&Order::StopAfter(patience.saturating_add(GRACE)));
    }

    fn send(&self, order: &Order) {
        // A guard that has gone has stopped the sandbox, or was killed. Our own time-out still holds.
        let _ = self.0.stdin.as_ref().map(|mut input| input.write_all(&order.encode()));
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The guard is a program of its own, in its own session, so that it survives a kill by our name or
/// by our process group.
fn spawn(run_dir: &RunDir) -> io::Result<Child> {
    let program = run_dir.path("guard");
    File::options().write(true).create_new(true).mode(0o700).open(&program)?.write_all(AGENT)?;
    let mut command = Command::new(program);
    command.arg0("sandbox-guard").arg("guard").current_dir("/");
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: `leave_session` makes only syscalls, which is safe between fork and exec.
    unsafe { command.pre_exec(leave_session) };
    // A child that another thread has just forked holds the file open until its own exec.
    for _ in 0..100 {
        match command.spawn() {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
    command.spawn()
}

/// A child that calls this gets neither our terminal's signals nor any of our descriptors.
pub(crate) fn leave_session() -> io::Result<()> {
    setsid()?;
    // SAFETY: it only sets a flag on descriptors.
    let marked =
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
    Ok(nix::errno::Errno::result(marked).map(drop)?)
}
