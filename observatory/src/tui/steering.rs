//! What the keys `r` and `t` do to a running session.

use std::path::PathBuf;

use anyhow::Result;
use observatory_capture::{TraceFilter, Tracer, session::Session};
use observatory_core::model::{Row, Text};

use super::{Stream, Traced};

/// The most events decoded between two looks at the keys. The kernel counts those that overflow.
const EVENTS_PER_POLL: usize = 1000;

/// Every file that a session has recorded to, oldest first.
#[derive(Default)]
pub(crate) struct Recordings(pub Vec<PathBuf>);

impl Recordings {
    /// The one that is being written.
    pub(crate) fn current(&self, session: &Session) -> Option<PathBuf> {
        self.0.last().filter(|_| session.is_recording()).cloned()
    }

    /// Stops the recording, or starts a new one, and says which.
    pub(crate) fn toggle(&mut self, session: &Session) -> Result<Text> {
        if let Some(file) = self.current(session) {
            session.stop_recording()?;
            return Ok(format!("stopped recording; {} is closed", file.display()).into());
        }
        let file = unused_name();
        session.start_recording(&file)?;
        let words = format!("recording to {}, with all counted so far", file.display());
        self.0.push(file);
        Ok(words.into())
    }
}

/// A key press must never overwrite a file.
fn unused_name() -> PathBuf {
    let mut number = 1;
    loop {
        let name = PathBuf::from(format!("observatory-{number}.obs"));
        if name.symlink_metadata().is_err() {
            return name;
        }
        number += 1;
    }
}

/// Streams the events that count towards rows like `row`.
pub(crate) fn stream(session: &Session, row: &Row) -> Result<Box<dyn Stream>> {
    Ok(Box::new(session.trace(TraceFilter::like(row))?))
}

impl Stream for Tracer {
    fn drain(&mut self) -> Vec<Traced> {
        let events = std::iter::from_fn(|| self.next_event()).take(EVENTS_PER_POLL);
        events
            .map(|event| Traced {
                line: event.line().into(),
                stack: [event.stack, event.user_stack].concat(),
            })
            .collect()
    }

    fn lost(&self) -> u64 {
        Tracer::lost(self)
    }
}
