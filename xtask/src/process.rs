//! Runs other programs, with errors that name the command.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    os::unix::fs::MetadataExt,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to a successful end. What it prints goes to standard error, as progress.
    fn run(&mut self) -> Result<()>;

    /// Runs to a successful end, and returns its standard output.
    fn read(&mut self) -> Result<Vec<u8>>;

    /// [`Run::read`], as text.
    fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8(self.read()?)?)
    }
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(io::stderr()).read().map(drop)
    }

    fn read(&mut self) -> Result<Vec<u8>> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start {self:?}"))?;
        ensure!(output.status.success(), "{self:?} failed ({})", output.status);
        Ok(output.stdout)
    }
}

/// PATH and the `sbin` folders, which an ordinary user's PATH leaves out. Debian keeps runc there.
pub fn search_path() -> String {
    let path = env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".to_owned());
    format!("{path}:/usr/local/sbin:/usr/sbin:/sbin")
}

/// A command that also finds the programs in `sbin`.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", search_path());
    command
}

/// A command that runs as root, through sudo unless we are root already. It keeps our PATH.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if fs::metadata("/proc/self").is_ok_and(|this| this.uid() == 0) {
        return command(program);
    }
    let mut sudo = command("sudo");
    sudo.arg("env").arg(format!("PATH={}", search_path())).arg(program);
    sudo
}
