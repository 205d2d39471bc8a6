//! Which kernel interfaces work in a guest, and which of them reach the host.
//! See docs/primitives.md.

pub(crate) mod signature;
mod verdict;

use observatory_common::protocol::ProbeResult;

use self::verdict::{SKIPPED, TIMEOUT};
use crate::model::{GuestResult, Text, names};

impl GuestResult {
    /// Whether the probe was skipped or timed out, and so says nothing of the interface.
    pub fn is_inconclusive(&self) -> bool {
        self.guest == SKIPPED || self.guest == TIMEOUT
    }

    /// The guest's side of a probe, in the words of a recording.
    pub fn of(name: &str, result: &ProbeResult) -> Self {
        let (guest, note): (Text, Option<String>) = match result {
            ProbeResult::Ok { note } => ("ok".into(), note.clone()),
            ProbeResult::Errno(errno) => {
                (names::errno(u16::try_from(*errno).unwrap_or(u16::MAX)), None)
            }
            ProbeResult::Killed { signal } => {
                ("killed".into(), names::signal(*signal).map(|name| format!("by {name}")))
            }
            ProbeResult::Timeout => (TIMEOUT.into(), None),
            ProbeResult::Skipped => {
                (SKIPPED.into(), Some("it could load a module; see --allow-module-load".into()))
            }
        };
        let permitted = signature::of(name).is_some_and(|probe| probe.permitted.contains(&guest));
        let note =
            note.or_else(|| permitted.then(|| "this error means that it is permitted".into()));
        Self {
            name: name.into(),
            works: guest == "ok" || permitted,
            guest,
            note: note.map(Text::from),
        }
    }
}
