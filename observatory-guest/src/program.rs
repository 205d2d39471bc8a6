//! Starts a command with the user, environment and folder that the host chose, and relays its output.

use std::{
    env,
    io::{self, PipeReader, Read},
    os::{
        fd::AsFd,
        unix::{fs::fchown, process::CommandExt},
    },
    process::{Child, Command, ExitStatus},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, poll},
    unistd::{Gid, Uid, setgid, setgroups, setuid},
};
use observatory_common::protocol::{Answer, Program, Stream};

/// Even if every byte is escaped, a frame of this many stays below the host's limit.
const CHUNK_BYTES: usize = 16 * 1024;
/// How soon we notice the end of a command whose children keep its output open.
const POLL_MILLIS: u8 = 50;
/// All that a pipe can hold, in chunks, unless root has raised the limit.
const CHUNKS_IN_A_PIPE: usize = (1 << 20) / CHUNK_BYTES;

pub fn command(program: &Program) -> io::Result<Command> {
    let (name, args) = program.words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(&program.path);
    command.arg0(name).args(args).env_clear().envs(&program.env);
    if program.relays_output {
        // Given a folder, the standard library would spawn by way of a socket pair, which a profile
        // made from this job would then have to allow. No later step needs our own folder.
        env::set_current_dir(&program.folder).map_err(|error| {
            io::Error::other(format!("cannot enter {}: {error}", program.folder))
        })?;
    } else {
        command.current_dir(&program.folder);
    }
    if let Some(kept) = program.capabilities {
        // SAFETY: it only makes syscalls.
        unsafe { command.pre_exec(move || limit_capabilities(kept)) };
    }
    if let Some(user) = &program.user {
        let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
        let groups: Vec<_> = user.groups.iter().copied().map(Gid::from_raw).collect();
        let become_user = move || {
            setgroups(&groups)?;
            setgid(gid)?;
            Ok(setuid(uid)?)
        };
        // SAFETY: it only makes syscalls, on data that was allocated before the fork.
        unsafe { command.pre_exec(become_user) };
    }
    Ok(command)
}

/// At an exec, root gets its bounding set.
fn limit_capabilities(kept: u64) -> io::Result<()> {
    for capability in (0..u64::from(u64::BITS)).filter(|bit| kept >> bit & 1 == 0) {
        // SAFETY: this request takes no pointer.
        match Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability) }) {
            Err(Errno::EINVAL) => break,
            other => other?,
        };
    }
    Ok(())
}

/// Our ends of a command's standard output and standard error, while they are open.
pub struct Relay(Vec<(Stream, PipeReader)>);

impl Relay {
    pub fn connect(command: &mut Command, program: &Program) -> io::Result<Self> {
        let ((output, their_output), (errors, their_errors)) = (io::pipe()?, io::pipe()?);
        // Only its owner can open a pipe again, as /dev/stdout.
        if let Some(user) = &program.user {
            fchown(&output, Some(user.uid), None)?;
            fchown(&errors, Some(user.uid), None)?;
        }
        command.stdout(their_output).stderr(their_errors);
        Ok(Self(vec![(Stream::Output, output), (Stream::Errors, errors)]))
    }

    /// Sends on all that is written until the command ends.
    pub fn until_exit(
        mut self,
        child: &mut Child,
        send: &dyn Fn(Answer) -> io::Result<()>,
    ) -> io::Result<ExitStatus> {
        while !self.0.is_empty() && child.try_wait()?.is_none() {
            self.pass_on(POLL_MILLIS, send)?;
        }
        // A bounded number of times, since a child of the command may write for ever.
        for _ in 0..CHUNKS_IN_A_PIPE {
            if !self.pass_on(0, send)? {
                break;
            }
        }
        child.wait()
    }

    /// Returns whether anything arrived.
    fn pass_on(&mut self, millis: u8, send: &dyn Fn(Answer) -> io::Result<()>) -> io::Result<bool> {
        let watch = |(_, pipe)| PollFd::new(AsFd::as_fd(pipe), PollFlags::POLLIN);
        let mut watched: Vec<_> =
            self.0.iter().map(|(stream, pipe)| watch((stream, pipe))).collect();
        match poll(&mut watched, millis) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        let ready: Vec<_> =
            (0..watched.len()).filter(|&at| watched[at].any() != Some(false)).collect();
        let mut buffer = [0; CHUNK_BYTES];
        for &at in ready.iter().rev() {
            let (stream, pipe) = &mut self.0[at];
            match pipe.read(&mut buffer)? {
                0 => drop(self.0.remove(at)),
                length => {
                    let bytes = buffer[..length].iter().copied().map(char::from).collect();
                    send(Answer::Output { stream: *stream, bytes })?;
                }
            }
        }
        Ok(!ready.is_empty())
    }
}
