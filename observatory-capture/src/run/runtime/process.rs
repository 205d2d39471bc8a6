//! The runtime's process and its three streams. Every wait ends at a deadline, or on Ctrl-C.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command, ExitStatus},
    time::{Duration, Instant},
};

use nix::{
    fcntl::{FcntlArg, FdFlag, OFlag, fcntl},
    poll::{PollFd, PollFlags, poll},
    pty::openpty,
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, killpg},
        termios::{SetArg, cfmakeraw, tcgetattr, tcsetattr},
        wait::{Id, WaitPidFlag, WaitStatus, waitid},
    },
    unistd::Pid,
};
use observatory_common::protocol::{Frame, Reply, Request};
use observatory_core::model::Text;

use super::{
    Transport,
    channel::{Frames, Garbage, Tail},
    guard::{Guard, leave_session},
};
use crate::interrupt;

/// How soon we notice Ctrl-C, or an exit that closed no stream.
const POLL_MILLIS: u8 = 20;

/// Why a sandbox did not do what it was asked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("interrupted by {0}")]
    Interrupted(Signal),
    #[error("timed out after {0:?}; if it needs longer, raise --timeout")]
    TimedOut(Duration),
    #[error("the runtime ended with {0}")]
    Ended(ExitStatus),
    #[error(transparent)]
    Garbage(#[from] Garbage),
    #[error("the guest sent a reply that answers no request")]
    OutOfTurn,
    #[error("{0}")]
    Guest(Text),
    #[error("{0:#}")]
    Ours(#[from] anyhow::Error),
}

/// The limit on one wait.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    started: Instant,
    patience: Duration,
}

impl Deadline {
    pub(crate) fn after(patience: Duration) -> Self {
        Self { started: Instant::now(), patience }
    }

    pub(crate) fn has_passed(self) -> bool {
        self.started.elapsed() > self.patience
    }

    pub(crate) fn check(self) -> Result<(), Fault> {
        match interrupt::received() {
            Some(signal) => Err(Fault::Interrupted(signal)),
            None if self.has_passed() => Err(Fault::TimedOut(self.patience)),
            None => Ok(()),
        }
    }
}

/// Dropping it kills its process group.
pub(crate) struct Process {
    /// It is reaped only on drop, so that until then its id cannot be given to another process.
    child: Child,
    guard: Option<Guard>,
    input: File,
    unsent: Vec<u8>,
    /// Standard output and standard error, while they are open.
    outputs: [Option<File>; 2],
    frames: Frames,
    /// What has come on the two streams, if they carry a job's own output.
    raw: Option<[Vec<u8>; 2]>,
    errors: Tail,
}

impl Process {
    pub(crate) fn start(
        mut command: Command,
        transport: Transport,
        guard: Guard,
        spawn: impl FnOnce(&mut Command) -> io::Result<Child>,
    ) -> io::Result<Self> {
        let (input, output) = connect(&mut command, transport)?;
        let (errors, their_errors) = io::pipe()?;
        let [input, output, errors] = [input, output, errors.into()].map(File::from);
        for stream in [&input, &output, &errors] {
            fcntl(stream, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        // SAFETY: `detach` makes only syscalls, which is safe between fork and exec.
        unsafe { command.stderr(their_errors).pre_exec(detach) };
        let child = spawn(&mut command)?;
        guard.add_process_group(Pid::from_raw(child.id().cast_signed()));
        Ok(Self {
            child,
            guard: Some(guard),
            input,
            unsent: Vec::new(),
            outputs: [Some(output), Some(errors)],
            frames: Frames::new(transport != Transport::Pipes),
            raw: (transport == Transport::Raw).then(Default::default),
            errors: Tail::default(),
        })
    }

    /// Starts a time-out. The guard enforces it too, until the next call.
    pub(crate) fn allow(&self, patience: Duration) -> Deadline {
        self.guard.as_ref().inspect(|guard| guard.stop_after(patience));
        Deadline::after(patience)
    }

    /// Queues a request; the next wait delivers it.
    pub(crate) fn send(&mut self, request: &Request) {
        self.unsent.extend(request.encode());
    }

    pub(crate) fn receive(&mut self, deadline: Deadline) -> Result<Reply, Fault> {
        loop {
            if let Some(reply) = self.frames.take()? {
                return Ok(reply);
            }
            deadline.check()?;
            let status = self.status();
            if let (false, Some(status)) = (self.pump(), status) {
                // A guest that reboots on a panic ends its monitor with success.
                let has_panicked = self.frames.panic.is_some();
                return Err(if has_panicked {
                    Garbage::Panic.into()
                } else {
                    Fault::Ended(status)
                });
            }
        }
    }

    pub(crate) fn wait(&mut self, deadline: Deadline) -> Result<ExitStatus, Fault> {
        loop {
            if self.frames.take()?.is_some() {
                return Err(Fault::OutOfTurn);
            }
            deadline.check()?;
            match self.status() {
                Some(status) => return Ok(status),
                None => _ = self.pump(),
            }
        }
    }

    pub(crate) fn kill(&self) {
        let _ = killpg(self.pid(), Signal::SIGKILL);
    }

    /// `None` while it runs.
    pub(crate) fn status(&self) -> Option<ExitStatus> {
        let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
        match waitid(Id::Pid(self.pid()), peek) {
            Ok(WaitStatus::Exited(_, code)) => Some(ExitStatus::from_raw(code << 8)),
            Ok(WaitStatus::Signaled(_, signal, _)) => Some(ExitStatus::from_raw(signal as i32)),
            _ => None,
        }
    }

    /// Keeps output for [`last_words`](Self::last_words), which explains a failure.
    pub(crate) fn remember(&mut self, output: &str) {
        self.errors.push(output.as_bytes());
    }

    /// The cause of a panic, the end of its console, and then that of its standard error.
    pub(crate) fn last_words(&mut self) -> Vec<Text> {
        let unread = self.read_raw();
        self.errors.push(&unread.concat());
        self.frames.end_line();
        let causes = self.frames.complaint.iter().chain(&self.frames.panic).cloned().collect();
        [causes, self.frames.noise.lines(), self.errors.lines()].concat()
    }

    /// A job's standard output and standard error since the last call. It waits a moment at most.
    pub(crate) fn read_raw(&mut self) -> [Vec<u8>; 2] {
        self.pump();
        self.raw.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub(super) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Moves what can be moved, waiting a moment at most. Returns whether anything arrived.
    fn pump(&mut self) -> bool {
        if !self.unsent.is_empty() {
            match self.input.write(&self.unsent) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // Nobody reads. Its exit, or the deadline, says more than this error would.
                Err(_) => self.unsent.clear(),
            }
        }
        let open = self.outputs.iter().flatten();
        let mut watched: Vec<_> =
            open.map(|fd| PollFd::new(fd.as_fd(), PollFlags::POLLIN)).collect();
        // With both streams closed, the exit is a moment away.
        let millis = if watched.is_empty() { 1 } else { POLL_MILLIS };
        let _ = poll(&mut watched, millis);

        let mut buffer = [0; 65536];
        let [output, errors] = &mut self.outputs;
        let framed = read_some(output, &mut buffer);
        match &mut self.raw {
            Some([output, _]) => output.extend(&buffer[..framed]),
            None => self.frames.push(&buffer[..framed]),
        }
        let complained = read_some(errors, &mut buffer);
        match &mut self.raw {
            Some([_, errors]) => errors.extend(&buffer[..complained]),
            None => self.errors.push(&buffer[..complained]),
        }
        framed + complained > 0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // The guard must not know the id of the group once that id is free again.
        self.guard = None;
        let _ = self.child.wait();
    }
}

/// Reads what is there, and closes a stream that has ended.
fn read_some(stream: &mut Option<File>, buffer: &mut [u8]) -> usize {
    match stream.as_mut().map(|stream| stream.read(buffer)) {
        Some(Ok(length @ 1..)) => length,
        Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => 0,
        _ => {
            *stream = None;
            0
        }
    }
}

/// Gives the command its input and output, and returns our ends of them.
fn connect(command: &mut Command, transport: Transport) -> io::Result<(OwnedFd, OwnedFd)> {
    if transport != Transport::Terminal {
        let ((their_input, input), (output, their_output)) = (io::pipe()?, io::pipe()?);
        command.stdout(their_output);
        // A job has its input already.
        if transport != Transport::Raw {
            command.stdin(their_input);
        }
        return Ok((input.into(), output.into()));
    }
    let terminal = openpty(None, None)?;
    for end in [&terminal.master, &terminal.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    let mut modes = tcgetattr(&terminal.slave)?;
    cfmakeraw(&mut modes);
    tcsetattr(&terminal.slave, SetArg::TCSANOW, &modes)?;
    command.stdin(terminal.slave.try_clone()?).stdout(terminal.slave);
    Ok((terminal.master.try_clone()?, terminal.master))
}

/// The runtime dies if we do.
pub(super) fn detach() -> io::Result<()> {
    set_pdeathsig(Signal::SIGKILL)?;
    leave_session()
}
