//! Runs the real binary in a scratch folder.

use std::{
    env,
    ffi::OsStr,
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
    thread,
    time::{Duration, Instant},
};

use observatory_core::footprint::{Footprint, Run};
use tempfile::TempDir;

use super::plan::BINARY;

/// Only a hang takes this long, even in the emulated lab.
const PATIENCE: Duration = Duration::from_secs(600);

/// The binary under test.
pub fn observatory() -> &'static str {
    static CHOSEN: LazyLock<Option<String>> = LazyLock::new(|| env::var(BINARY).ok());
    CHOSEN.as_deref().unwrap_or(env!("CARGO_BIN_EXE_observatory"))
}

/// How a command ended, and what it printed.
#[derive(Debug)]
pub struct Output {
    /// As a shell gives it: 128 + N for a signal.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<std::process::Output> for Output {
    fn from(output: std::process::Output) -> Self {
        Self {
            status: output.status.code().or(output.status.signal().map(|n| 128 + n)).unwrap(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")).into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in stdout:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub fn complains(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in stderr:\n{}", self.stderr);
        self
    }

    /// A report without the command that it suggests, which names the files that were given.
    pub fn answer(&self) -> &str {
        self.stdout.split_once("\nNext: ").map_or(&self.stdout, |(answer, _)| answer)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

/// A temporary folder in which commands run.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("e2e-").unwrap())
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Any program, to be run in this folder with no input.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // Where sudo has started the tests, observatory would run their subjects as that user.
        command.current_dir(self.0.path()).stdin(Stdio::null()).env_remove("SUDO_UID");
        command
    }

    /// `observatory ARGS…`, not yet started.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(observatory());
        command.args(args);
        command
    }

    /// Runs `observatory ARGS…`.
    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    /// Runs `observatory record -o out.obs FLAGS… -- COMMAND…`.
    pub fn record(&self, flags: &[&str], command: &[impl AsRef<OsStr>]) -> (Output, Run) {
        let mut record = self.command(&["record", "-o", "out.obs"]);
        let output = Output::of(record.args(flags).arg("--").args(command));
        assert!(self.path("out.obs").exists(), "no recording was made: {output:?}");
        (output, self.open("out.obs"))
    }

    /// The one run in a recording.
    #[track_caller]
    pub fn open(&self, name: &str) -> Run {
        let footprint = Footprint::open(&self.path(name)).unwrap();
        assert_eq!(footprint.runs().len(), 1);
        footprint.runs().next().unwrap().clone()
    }
}

/// Polls until `done`, and fails the test if that never comes.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

/// The command line that runs a subject.
pub fn subject(name: &str, args: &[&str]) -> Vec<String> {
    let this = env::current_exe().unwrap().display().to_string();
    [this.as_str(), "subject", name].iter().chain(args).map(|&word| word.to_owned()).collect()
}

/// The same, ready to be started.
pub fn subject_command(name: &str, args: &[&str]) -> Command {
    let words = subject(name, args);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    command
}
