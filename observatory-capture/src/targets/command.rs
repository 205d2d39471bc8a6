//! A command that we start, and follow from its `execve`.

use std::{
    ffi::{CString, OsString},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use anyhow::{Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Gid, Pid, Uid, User, getgrouplist, setgid, setgroups, setuid},
};
use observatory_core::{
    files::Trailer,
    model::{Sandbox, SandboxId, Text},
};
use observatory_support::files::output::invoking_user;

use super::{running, version::Installed};
use crate::{bpf::slot, session::Session};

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

/// Makes the command run as a user, named or numbered, with that user's own group and no other.
pub fn run_as(command: &mut Command, user: &str) -> Result<()> {
    let known = match user.parse::<u32>() {
        Ok(uid) => User::from_uid(uid.into())?,
        Err(_) => User::from_name(user)?,
    };
    match (known, user.parse()) {
        (Some(known), _) => {
            set_variables(command, &known).uid(known.uid.into()).gid(known.gid.into())
        }
        (None, Ok(id)) => command.uid(id).gid(id),
        (None, Err(_)) => {
            bail!("there is no user {}; give a name from /etc/passwd, or a uid", Text::from(user))
        }
    };
    Ok(())
}

/// Under sudo, makes the command run as the user who ran that, with all of their groups. Returns what to
/// call that user.
pub fn run_as_invoking_user(command: &mut Command) -> Result<Option<Text>> {
    let Some((uid, gid)) = invoking_user().filter(|&(uid, _)| uid != 0) else { return Ok(None) };
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    let (name, groups) = match User::from_uid(uid)? {
        Some(known) => {
            set_variables(command, &known);
            (known.name.clone(), getgrouplist(&CString::new(known.name)?, gid)?)
        }
        None => {
            command.env_remove("HOME").env_remove("USER").env_remove("LOGNAME");
            (format!("uid {uid}"), vec![gid])
        }
    };
    let become_user = move || {
        setgroups(&groups)?;
        setgid(gid)?;
        Ok(setuid(uid)?)
    };
    // SAFETY: the three calls allocate nothing and take no lock, as the child of a fork has one thread.
    unsafe { command.pre_exec(become_user) };
    Ok(Some(name.into()))
}

fn set_variables<'a>(command: &'a mut Command, user: &User) -> &'a mut Command {
    // sudo drops this, and rootless engines keep their state there.
    let runtime_folder = PathBuf::from(format!("/run/user/{}", user.uid));
    command.envs(runtime_folder.is_dir().then_some(("XDG_RUNTIME_DIR", runtime_folder)));
    command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name)
}

pub(crate) struct Started {
    child: Child,
    status: Option<u8>,
}

impl Started {
    pub(crate) fn spawn(session: &Session, mut command: Command) -> Result<Self> {
        let program = PathBuf::from(command.get_program());
        let (handle, name) = (session.handle(), running::name_of(&program));
        let role = handle.rules.opened_by(&name);
        let opened = role.and_then(|role| Some((role, handle.rules.describe(role)?.0)));
        let identity = match opened {
            Some((role, runtime)) => {
                let version = Installed::default().of_program(runtime, &program);
                let id = session.describe_sandbox(Sandbox::inferred(
                    SandboxId::OUTSIDE,
                    runtime.clone(),
                    version,
                ))?;
                handle.rules.identity(role, slot(id))
            }
            None => running::outside(handle.decoder.program_role(name)),
        };
        let child = session
            .spawn(identity, &mut command)
            .map_err(|error| NotStarted::new(&program, &error))?;
        Ok(Self { child, status: None })
    }

    /// Its exit status as a shell gives it, once it has ended.
    pub(crate) fn status(&mut self) -> Option<u8> {
        if self.status.is_none() {
            self.status = self.child.try_wait().ok().flatten().map(Trailer::shell_status);
        }
        self.status
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Until it has been waited for, its id cannot be another process's.
        if self.status().is_none() {
            let _ = kill(Pid::from_raw(self.child.id().cast_signed()), signal);
        }
    }
}
