//! What the guest reported, and what the host made of it.

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Millis;
use crate::model::Text;

/// How one step of a scenario ended.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct StepResult {
    /// When it ended.
    pub at: Millis,
    /// Its name in the scenario.
    pub name: Text,
    /// `None` if it worked.
    pub error: Option<Text>,
}

/// The guest's side of one probe.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct GuestResult {
    /// The probe's name.
    pub name: Text,
    /// `ok`, an errno such as `EPERM`, `killed`, `timeout` or `skipped`.
    pub guest: Text,
    /// Whether that result means that the interface is open.
    pub works: bool,
    /// More about the result, for a person.
    pub note: Option<Text>,
}

vocabulary! {
    /// Whether a primitive works in the guest, and whether it reaches the host.
    pub PrimitiveVerdict {
        Direct = "direct",
        HostRefused = "host-refused",
        Filtered = "filtered",
        Relayed = "relayed",
        Contained = "contained",
        Absent = "absent",
        Unknown = "unknown",
        Skipped = "skipped",
    }
}

/// A probe with its two-sided verdict, which is derived from the rows of its step.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Primitive {
    /// What the guest saw.
    #[serde(flatten)]
    pub result: GuestResult,
    /// How far into the host it reached.
    pub verdict: PrimitiveVerdict,
    /// The host's rows that decided it.
    pub evidence: Vec<super::Row>,
}

vocabulary! {
    /// How a value read in the guest compares with the host's.
    pub LeakVerdict {
        Leaked = "leaked",
        Synthetic = "synthetic",
        Absent = "absent",
        Unknown = "unknown",
    }
}

/// One read in the guest, compared with the same read on the host.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Leak {
    /// The probe's name.
    pub name: Text,
    /// Whether the guest learnt the host's value.
    pub verdict: LeakVerdict,
    /// The reason, for a person.
    pub why: Option<Text>,
    /// What the guest read. Kept only when the user asks, since it may be the host's value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Text>,
}
