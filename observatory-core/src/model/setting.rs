//! Where and how a run was recorded.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{SandboxId, Surface, Unobserved, vocabulary};
use crate::model::text::Text;

/// Random, so that merging never counts one run twice.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub Text);

impl RunId {
    pub fn random() -> Self {
        Self(format!("{:016x}", fastrand::u64(..)).into())
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

vocabulary! {
    /// How much is observed of each syscall.
    #[derive(Default)]
    Mode {
        /// Entry only: no outcomes, and no sight of refused calls.
        Lean = "lean",
        #[default]
        Default = "default",
        /// Outcomes, and a histogram of durations.
        Latency = "latency",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// The release, as `uname -r` prints it.
    pub kernel: Text,
    /// The active LSMs, or `None` where the kernel does not say.
    pub lsms: Option<Vec<Text>>,
}

/// What is known when a run starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    pub run: RunId,
    /// The version of observatory that made it.
    pub tool: Text,
    pub started: Timestamp,
    pub host: Host,
    pub mode: Mode,
    /// The command line, or a description such as `pid 4242`.
    pub target: Text,
    pub scenario: Option<Text>,
    /// The surfaces that were watched. No other may be shown as unused.
    pub observed: BTreeSet<Surface>,
    pub unobserved: Vec<Unobserved>,
    /// The LSM hooks that were watched. No other may be shown as unused.
    #[serde(default)]
    pub hooks: BTreeSet<Text>,
}

vocabulary! {
    /// Where a sandbox's phases came from. Unlike sources are compared without phase.
    PhaseSource {
        /// Set by the driver of `run`.
        Marked = "marked",
        /// Set by the triggers in the runtime's rules. A guest's boot counts as workload.
        Inferred = "inferred",
        /// Everything is workload.
        None = "none",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    pub id: SandboxId,
    pub runtime: Text,
    pub version: Option<Text>,
    /// What else shapes its footprint: runsc's platform, runc's profile, a user's flags.
    #[serde(default)]
    pub settings: Vec<Text>,
    pub phases: PhaseSource,
    /// After a late attach, roles are guessed from namespaces and names, not known from lineage.
    #[serde(default)]
    pub roles_inferred: bool,
}

impl Sandbox {
    /// One whose phases come from its runtime's rules.
    pub fn inferred(id: SandboxId, runtime: Text, version: Option<Text>) -> Self {
        Self {
            id,
            runtime,
            version,
            settings: Vec::new(),
            phases: PhaseSource::Inferred,
            roles_inferred: false,
        }
    }
}
