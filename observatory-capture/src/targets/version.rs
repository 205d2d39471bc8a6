//! The version of a runtime that somebody else started.
//!
//! Asking means running it, as root. A process may be a guest's own program under a runtime's name,
//! so only the host's installed copy is ever run.

use std::{collections::HashMap, fs, os::unix::fs::MetadataExt, path::Path};

use observatory_core::model::Text;

use crate::{
    host::process,
    run::{runtime::Engine, scenario::Settings},
};

#[derive(Default)]
pub(crate) struct Installed(HashMap<String, Option<Engine>>);

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

impl Installed {
    /// The version, if `program` is the very file that PATH has under the runtime's name.
    pub(crate) fn of_program(&mut self, runtime: &str, program: &Path) -> Option<Text> {
        let locate = || Engine::locate(runtime, &Settings::default(), "").ok();
        let engine = self.0.entry(runtime.to_owned()).or_insert_with(locate).as_ref()?;
        (identity(program)? == identity(&engine.program)?).then(|| engine.version.clone())?
    }

    pub(crate) fn of_process(&mut self, runtime: &str, pids: &[u32]) -> Option<Text> {
        pids.iter().find_map(|pid| self.of_program(runtime, &process::path(pid, "exe")))
    }
}
