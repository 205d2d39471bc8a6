//! What the agent prints when it runs alone, in a sandbox that we did not start.

use serde::{Deserialize, Serialize};

use crate::{
    leaks::Reading,
    protocol::{Frame, ProbeResult},
};

/// Each is short, since a log collector may split a long line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SurveyLine {
    Leak(Reading),
    Probe {
        name: String,
        result: ProbeResult,
    },
    /// Nothing is missing before this.
    End,
}

impl Frame for SurveyLine {
    const MARKER: &str = "@survey ";
}
