//! What each runtime must provide to be run.

use std::{process::Command, time::Duration};

use anyhow::Result;
use observatory_core::model::Text;

use super::{Engine, Plan, RunDir, Unavailable};
use crate::run::scenario::Settings;

pub(crate) trait Driver {
    /// Whether the runtime can work here with these settings.
    fn find(&self, settings: &Settings) -> Result<Engine, Unavailable>;

    /// Writes what the runtime needs into the run_dir. It starts nothing.
    fn prepare(&self, engine: &Engine, plan: &Plan, run_dir: &RunDir) -> Result<Launch>;
}

/// How to start a sandbox whose agent speaks on the command's standard input and output.
pub(crate) struct Launch {
    /// It must exit with 0 once the agent has returned. For a container's own process, it only creates
    /// the container.
    pub command: Command,
    /// What shapes the footprint besides the version and the user's flags, for the recording.
    pub settings: Vec<Text>,
    pub transport: Transport,
    /// The time-out, unless the user sets one.
    pub patience: Duration,
}

/// What carries the frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    /// Pipes that carry nothing else.
    Pipes,
    /// Pipes that also carry a kernel's messages.
    Console,
    /// As `Console`, on a raw pseudo-terminal.
    Terminal,
    /// There is no agent: the pipes carry a job's own output.
    Raw,
}
