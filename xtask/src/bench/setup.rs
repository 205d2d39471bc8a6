//! The programs and the folder that a section works with.

use std::{
    path::{Path, PathBuf},
    process::Command,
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

    pub fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = command(program.as_ref());
        // The targets are for the default surfaces.
        command.args(args).current_dir(&self.scratch).env_remove("OBSERVATORY_SURFACES");
        command
    }
}
