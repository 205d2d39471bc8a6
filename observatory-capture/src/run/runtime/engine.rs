//! Finds a runtime's program and its version, or says what is lacking.

use std::{
    fs::File,
    io::{Read, Seek},
    path::{self, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use observatory_core::model::Text;

use crate::run::scenario::Settings;

/// sudo and cron often leave these off PATH.
const USUAL_FOLDERS: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const VERSION_PATIENCE: Duration = Duration::from_secs(30);

/// Looks on PATH, and then where system programs usually are.
pub(crate) fn find_program(name: &str) -> Option<PathBuf> {
    which::which(name).or_else(|_| which::which_in(name, Some(USUAL_FOLDERS), "/")).ok()
}

/// An installed runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Engine {
    /// Absolute.
    pub program: PathBuf,
    pub version: Option<Text>,
}

/// Why a runtime cannot work here.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{why}; {fix}")]
pub struct Unavailable {
    pub why: String,
    pub fix: String,
}

impl Unavailable {
    pub(crate) fn new(why: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { why: why.into(), fix: fix.into() }
    }

    /// What a runtime that needs KVM lacks here, if anything.
    pub(crate) fn of_kvm() -> Result<(), Self> {
        File::options().read(true).write(true).open("/dev/kvm").map(drop).map_err(|error| {
            Self::new(
                format!("cannot open /dev/kvm: {error}"),
                "use a host with KVM, as root, or turn on nested virtualisation for this one",
            )
        })
    }
}

impl Engine {
    /// Takes the binary of the settings, or else `name` from PATH, and asks it for its version.
    /// `fix` says how to install it.
    pub fn locate(name: &str, settings: &Settings, fix: &str) -> Result<Self, Unavailable> {
        let found = match &settings.binary {
            Some(path) => path::absolute(path).ok().and_then(|path| which::which(path).ok()).ok_or(
                Unavailable::new(format!("{} is not a program", path.display()), "check --binary"),
            ),
            None => find_program(name)
                .ok_or_else(|| Unavailable::new(format!("{name} is not on PATH"), fix)),
        }?;
        let program = path::absolute(&found).unwrap_or(found);
        let banner = first_output(Command::new(&program).arg("--version")).map_err(|error| {
            Unavailable::new(format!("`{} --version` failed: {error}", program.display()), fix)
        })?;
        Ok(Self { program, version: version_in(&banner) })
    }
}

/// The start of what a command prints. One that hangs is killed.
fn first_output(command: &mut Command) -> anyhow::Result<String> {
    let mut output = tempfile::tempfile()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null()).spawn()?;
    let started = Instant::now();
    while child.try_wait()?.is_none() {
        if started.elapsed() > VERSION_PATIENCE {
            child.kill()?;
        }
        thread::sleep(Duration::from_millis(2));
    }
    let status = child.wait()?;
    anyhow::ensure!(status.success(), "{status}");
    let mut start = Vec::new();
    output.rewind()?;
    output.take(4096).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}

/// Every engine ends its first line with its version.
fn version_in(banner: &str) -> Option<Text> {
    let word = banner.lines().next()?.split_whitespace().last()?;
    word.contains(|c: char| c.is_ascii_digit()).then(|| word.trim_start_matches('v').into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_engines_banner() {
        let cases = [
            ("runc version 1.1.5+ds1\ncommit: 1.1.5+ds1-1\n", Some("1.1.5+ds1")),
            ("runsc version release-20260817.0\nspec: 1.1.0\n", Some("release-20260817.0")),
            ("Firecracker v1.14.1\n\n", Some("1.14.1")),
            ("runsc version VERSION_MISSING\n", None),
            ("", None),
        ];
        for (banner, version) in cases {
            assert_eq!(version_in(banner).as_deref(), version);
        }
    }
}
