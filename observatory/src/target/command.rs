//! A command that we start, and follow from its `execve`.

use std::{
    ffi::OsString,
    io,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
};

use anyhow::Result;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{session::Session, text::Text};

const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// A command that could not be started, with the status that a shell would give.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {why}")]
pub struct NotStarted {
    program: Text,
    why: String,
    pub status: u8,
}

impl NotStarted {
    fn new(program: &Path, error: &io::Error) -> Self {
        let (status, why) = match error.kind() {
            io::ErrorKind::NotFound => (NOT_FOUND, "not found; check its name and PATH".to_owned()),
            _ => (CANNOT_EXECUTE, format!("{error}; check that it is an executable file")),
        };
        Self { program: program.display().to_string().into(), why, status }
    }
}

/// The command for a command line. PATH is searched here, so that the footprint has one `execve`.
pub fn parse(words: &[OsString]) -> Result<Command, NotStarted> {
    let name = Path::new(words.first().map_or("".as_ref(), OsString::as_os_str));
    let program = match which::which(name) {
        Ok(found) if name.components().count() == 1 => found,
        _ if name.components().count() > 1 && name.exists() => PathBuf::from(name),
        _ => return Err(NotStarted::new(name, &io::ErrorKind::NotFound.into())),
    };
    let mut command = Command::new(program);
    command.arg0(name).args(&words[1..]);
    Ok(command)
}

pub fn describe(command: &Command) -> Text {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default();
    let words: Vec<_> = [program].into_iter().chain(command.get_args()).collect();
    Text::from_bytes(words.join(" ".as_ref()).as_encoded_bytes())
}

pub struct Started {
    child: Child,
    status: Option<u8>,
}

impl Started {
    pub fn spawn(session: &Session, mut command: Command) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let identity = session.control().identity_of(&program)?;
        let child = session
            .spawn(identity, &mut command)
            .map_err(|error| NotStarted::new(&program, &error))?;
        Ok(Self { child, status: None })
    }

    /// Its exit status as a shell gives it, once it has ended.
    pub fn status(&mut self) -> Option<u8> {
        if self.status.is_none() {
            self.status = self.child.try_wait().ok().flatten().map(shell_status);
        }
        self.status
    }

    pub fn signal(&mut self, signal: Signal) {
        // Until it has been waited for, its id cannot be another process's.
        if self.status().is_none() {
            let _ = kill(Pid::from_raw(self.child.id().cast_signed()), signal);
        }
    }
}

/// 128 + N for a signal.
pub fn shell_status(status: ExitStatus) -> u8 {
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    status.and_then(|status| status.try_into().ok()).unwrap_or(u8::MAX)
}
