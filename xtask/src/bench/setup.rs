//! The programs and the folder that a section works with.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::process::command;

/// Its commands run in a scratch folder in memory.
pub struct Bench {
    pub observatory: PathBuf,
    pub helper: PathBuf,
    pub against: Option<PathBuf>,
    pub feed: Option<PathBuf>,
    pub expected: Option<PathBuf>,
    pub rounds: u32,
    pub percent: u64,
    pub scratch: TempDir,
}

impl Bench {
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Waits until the recorders that have ended have detached, which they do in the background.
    pub fn settle(&self) {
        let is_ours = |program: PathBuf| {
            program == self.observatory || Some(&program) == self.against.as_ref()
        };
        let processes = || fs::read_dir("/proc").into_iter().flatten().flatten();
        let start = Instant::now();
        while start.elapsed().as_secs() < 10
            && processes().flat_map(|it| fs::read_link(it.path().join("exe"))).any(is_ours)
        {
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = command(program.as_ref());
        // The targets are for the default surfaces.
        command.args(args).current_dir(&self.scratch).env_remove("OBSERVATORY_SURFACES");
        command
    }
}
