//! All that the live screens ask of whoever is doing the watching.

use std::path::PathBuf;

use anyhow::{Result, bail};
use observatory_core::{
    footprint::Run,
    model::{Row, Text},
};

use super::Output;

pub(crate) trait Feed {
    /// Called some twenty times a second. It returns what the status line should say.
    fn poll(&mut self) -> Result<Text>;

    /// Shows `visit` each run as it stands now, in the same order every time.
    fn read(&self, visit: &mut dyn FnMut(&Run));

    /// Whether it follows the whole host, so that the list of sandboxes shows even if it is short.
    fn is_host(&self) -> bool {
        false
    }

    /// Whether recording can be switched, and events traced, at this moment.
    fn can_steer(&self) -> bool {
        false
    }

    /// The file being written, if one is.
    fn recording(&self) -> Option<PathBuf> {
        None
    }

    /// Starts or stops recording, and says what it did.
    fn toggle_recording(&mut self) -> Result<Text> {
        bail!("recording cannot be switched here; choose it with -o")
    }

    /// Starts a stream of the events that count towards rows like `row`, with their stacks.
    fn trace(&mut self, _row: &Row) -> Result<Box<dyn Stream>> {
        bail!("single events need `observatory top` or `trace` on a running target")
    }

    /// What the watched command has printed, if we started one.
    fn output(&self) -> Option<&Output> {
        None
    }
}

/// Single events as they happen. Dropping it ends the stream.
pub(crate) trait Stream {
    /// The events since the last call. It does not block.
    fn drain(&mut self) -> Vec<Traced>;

    /// How many events have been missed so far.
    fn lost(&self) -> u64;
}

pub(crate) struct Traced {
    pub line: Text,
    /// The kernel's functions and then the program's, innermost first.
    pub stack: Vec<Text>,
}
