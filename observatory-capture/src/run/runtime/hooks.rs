//! The points at which a caller takes part in a run.

use std::{
    process::{Command, ExitStatus},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use observatory_common::protocol::Stream;
use observatory_core::model::Phase;

use super::RunDir;
use crate::session::Session;

/// Lets a caller follow a run, and change the sandbox before it starts.
pub trait Hooks {
    /// Has the last word on a container's OCI configuration.
    fn edit_spec(&mut self, _spec: &mut serde_json::Value, _run_dir: &RunDir) -> Result<()> {
        Ok(())
    }

    /// Has the last word on the runtime's command, but for its standard streams.
    fn wrap(&mut self, command: Command, _run_dir: &RunDir) -> Result<Command> {
        Ok(command)
    }

    /// The collector runs; the sandbox has not started.
    fn started(&mut self, _session: &Arc<Session>) {}

    fn progress(&mut self, _phase: Phase, _step: Option<&str>) {}

    /// A job's command is about to start, and may take this long.
    fn job_started(&mut self, _timeout: Duration) {}

    /// A piece of a job's output, safe to print. Returns whether the user has now seen it; if
    /// not, its end is kept to explain a failure. It must not block past the job's time-out.
    fn output(&mut self, _stream: Stream, _text: &str) -> bool {
        false
    }

    /// A job's command has ended.
    fn job_ended(&mut self, _status: ExitStatus) {}

    /// The sandbox lives: its last step is done, or its job is about to start. `waiting` is the process
    /// that is to become the guest, if that is one of the host's.
    fn inspect(&mut self, _session: &Session, _waiting: Option<u32>) -> Result<()> {
        Ok(())
    }
}
