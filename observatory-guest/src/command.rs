//! Runs a user's commands, and ends what they leave behind.

use std::{
    io::{self, PipeReader},
    os::unix::process::CommandExt,
    process::Command,
};

use nix::{
    errno::Errno,
    sys::{
        prctl,
        signal::{Signal, kill, killpg},
        wait::{WaitPidFlag, waitpid},
    },
    unistd::{Pid, getpid},
};

/// The process groups of the commands that have run.
#[derive(Default)]
pub struct Commands(Vec<Pid>);

impl Commands {
    /// Its output goes to our standard error, since standard output carries the frames.
    pub fn run(&mut self, words: &[String]) -> io::Result<()> {
        let (program, args) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        // Keeps the command out of our memory and descriptors. A tight profile may refuse it.
        let _ = prctl::set_dumpable(false);
        let mut child = Command::new(program)
            .args(args)
            .current_dir("/")
            .stdin(empty_input()?)
            .stdout(io::stderr())
            .process_group(0)
            .spawn()
            .map_err(|error| io::Error::other(format!("cannot start {program}: {error}")))?;
        self.0.push(Pid::from_raw(child.id().cast_signed()));
        let status = child.wait()?;
        if status.success() {
            Ok(())
        } else {
            Err(io::Error::other(format!("{program} ended with {status}")))
        }
    }

    /// After this no guest code runs but ours, so none can pass for teardown.
    pub fn end_descendants(&mut self) -> io::Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let groups = std::mem::take(&mut self.0);
        // Only as pid 1 do we know that every other process is ours.
        if getpid() != Pid::from_raw(1) {
            groups.into_iter().for_each(|group| _ = killpg(group, Signal::SIGKILL));
            return Ok(());
        }
        match kill(Pid::from_raw(-1), Signal::SIGKILL) {
            Ok(()) | Err(Errno::ESRCH) => {}
            Err(errno) => return Err(errno.into()),
        }
        while waitpid(None, Some(WaitPidFlag::__WALL)) != Err(Errno::ECHILD) {}
        Ok(())
    }
}

/// The root may have no /dev/null.
fn empty_input() -> io::Result<PipeReader> {
    Ok(io::pipe()?.0)
}
