//! Runs a user's commands, and ends what they leave behind.

use std::{
    fs::File,
    io::{self, PipeReader},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::{Child, Command},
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
use observatory_common::protocol::{Answer, INPUT_PATH, Program};

use crate::program::{self, Relay};

/// The process groups of the commands that have run.
#[derive(Default)]
pub struct Commands(Vec<Pid>);

impl Commands {
    /// Its output goes to our standard error, since standard output carries the frames.
    pub fn run(&mut self, words: &[String]) -> io::Result<()> {
        let (program, args) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(args).current_dir("/").stdin(empty_input()?).stdout(io::stderr());
        let status = self.start(command, program)?.wait()?;
        if status.success() {
            Ok(())
        } else {
            Err(io::Error::other(format!("{program} ended with {status}")))
        }
    }

    /// `send` takes its output, if that is to be relayed.
    pub fn run_program(
        &mut self,
        program: &Program,
        send: &dyn Fn(Answer) -> io::Result<()>,
    ) -> io::Result<Answer> {
        let mut command = program::command(program)?;
        match program.has_input {
            true => command.stdin(File::open(INPUT_PATH)?),
            false => command.stdin(empty_input()?),
        };
        let status = if program.relays_output {
            let relay = Relay::connect(&mut command, program)?;
            relay.until_exit(&mut self.start(command, &program.path)?, send)?
        } else {
            command.stdout(io::stderr());
            self.start(command, &program.path)?.wait()?
        };
        Ok(Answer::Exited(status.into_raw()))
    }

    fn start(&mut self, mut command: Command, name: &str) -> io::Result<Child> {
        // Keeps the command out of our memory and descriptors. A tight profile may refuse it.
        let _ = prctl::set_dumpable(false);
        let child = spawn(command.process_group(0)).map_err(|error| {
            let is_there = error.kind() == io::ErrorKind::NotFound && Path::new(name).exists();
            let hint = if is_there { "; the file is there, but not its interpreter" } else { "" };
            io::Error::other(format!("cannot start {name}: {error}{hint}"))
        })?;
        self.0.push(Pid::from_raw(child.id().cast_signed()));
        Ok(child)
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

/// The C library spawns with `clone3`, and falls back to `clone` only on ENOSYS. Many profiles answer EPERM.
fn spawn(command: &mut Command) -> io::Result<Child> {
    match command.spawn() {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => {
            // SAFETY: the hook does nothing. Having one makes the standard library fork.
            unsafe { command.pre_exec(|| Ok(())) }.spawn()
        }
        spawned => spawned,
    }
}

/// The root may have no /dev/null.
fn empty_input() -> io::Result<PipeReader> {
    Ok(io::pipe()?.0)
}
