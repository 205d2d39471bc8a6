//! What to watch, and how each kind of target begins and ends.

mod command;

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::Signal;

use self::command::Started;
pub use self::command::{NotStarted, parse as parse_command, shell_status};
use crate::{
    footprint::Run,
    interrupt,
    model::{Gap, GapKind},
    recording::Record,
    session::{Options, Session},
};

/// How long a command of ours gets to end after each signal.
const PATIENCE: Duration = Duration::from_secs(3);
pub const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub enum Target {
    /// We start it, with whatever streams it has been given.
    Command(Command),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Running,
    /// The command has ended, but this many of its tasks live on.
    Lingering(u64),
    Ended,
}

/// A session on a target.
pub struct Watch {
    session: Session,
    command: Option<Started>,
}

impl Watch {
    /// An error that is a [`NotStarted`] carries a shell's exit status.
    pub fn start(target: Target, options: Options) -> Result<Self> {
        let Target::Command(command) = target;
        let session = Session::start(Options { target: command::describe(&command), ..options })?;
        match Started::spawn(&session, command) {
            Ok(started) => Ok(Self { session, command: Some(started) }),
            Err(error) => {
                session.note(Record::Gap(Gap::new(GapKind::Failed, error.to_string())));
                session.finish(error.downcast_ref::<NotStarted>().map(|error| error.status))?;
                Err(error)
            }
        }
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    pub fn poll(&mut self) -> Progress {
        let status = self.command.as_mut().map(Started::status);
        match (status, self.session.alive()) {
            (Some(None), _) => Progress::Running,
            (_, 0) => Progress::Ended,
            (Some(Some(_)), tasks) => Progress::Lingering(tasks),
            (None, _) => Progress::Running,
        }
    }

    /// Ends the recording. A command of ours that still runs is ended as by Ctrl-C, and killed if it
    /// will not go; anything else is left as it is.
    pub fn finish(mut self) -> Result<Run> {
        let mut stopped = false;
        for signal in
            [interrupt::received().unwrap_or(Signal::SIGINT), Signal::SIGTERM, Signal::SIGKILL]
        {
            let Some(command) = self
                .command
                .as_mut()
                .and_then(|command| command.status().is_none().then_some(command))
            else {
                break;
            };
            command.signal(signal);
            stopped = true;
            let deadline = Instant::now() + PATIENCE;
            while self.poll() != Progress::Ended && Instant::now() < deadline {
                thread::sleep(POLL_INTERVAL);
            }
        }
        let status = self.command.as_mut().and_then(Started::status);
        self.session.stop();
        if let Some(gap) = self.shortfall(status, stopped || interrupt::received().is_some()) {
            self.session.note(Record::Gap(gap));
        }
        self.session.finish(status)
    }

    /// Why the footprint may be smaller than the target's work: a failure must never look lean.
    fn shortfall(&self, status: Option<u8>, stopped: bool) -> Option<Gap> {
        let control = self.session.control();
        let never_ran = self.session.live().read(|run| {
            let ran = run.sandboxes.keys().any(|&id| control.has_started_guest(id));
            run.sandbox().filter(|_| !ran).map(|sandbox| sandbox.runtime.clone())
        });
        match (status, never_ran) {
            (Some(_), _) if stopped => {
                Some(Gap::new(GapKind::Interrupted, "the command was stopped before its end"))
            }
            (Some(status @ 1..), _) => Some(Gap::new(
                GapKind::Failed,
                format!("the command ended with status {status}, so its work may not be whole"),
            )),
            (_, Some(runtime)) => Some(Gap::new(
                GapKind::Failed,
                format!("{runtime} was never seen to start a guest"),
            )),
            _ => None,
        }
    }
}
