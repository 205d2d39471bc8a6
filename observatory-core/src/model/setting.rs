//! Where and how a run was recorded.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Arch, Surface, Unobserved};
use crate::model::Text;

/// Random, so that merging never counts one run twice.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct RunId(pub Text);

impl RunId {
    /// An id that no other run has.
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
    pub Mode {
        /// Entry only: no outcomes, and no sight of refused calls.
        Lean = "lean",
        #[default]
        Default = "default",
        /// Outcomes, and a histogram of durations.
        Latency = "latency",
        /// Only the risky calls that reach a security check, and the kills by seccomp.
        WithoutSyscalls = "without_syscalls",
    }
}

impl Mode {
    /// Whether it sees how calls end, and those that seccomp refuses.
    pub fn sees_outcomes(self) -> bool {
        matches!(self, Self::Default | Self::Latency)
    }
}

/// The machine on which a run was recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Host {
    /// The release, as `uname -r` prints it.
    pub kernel: Text,
    /// The active LSMs, or `None` where the kernel does not say.
    pub lsms: Option<Vec<Text>>,
    /// Its processor.
    #[serde(default)]
    pub arch: Arch,
}

impl Host {
    /// The first two numbers of a release.
    pub fn kernel_version(release: &str) -> Option<(u32, u32)> {
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
        numbers.next()?.ok().zip(numbers.next()?.ok())
    }
}

/// What is known when a run starts.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Header {
    /// The number of the recording's format.
    pub format: u32,
    /// Tells this run from every other.
    pub run: RunId,
    /// The version of observatory that made it.
    pub tool: Text,
    /// When it began, in UTC.
    pub started: Timestamp,
    /// Where it was recorded.
    pub host: Host,
    /// How much it recorded of each call.
    pub mode: Mode,
    /// The command line, or a description such as `pid 4242`.
    pub target: Text,
    /// The scenario's name, under `run`.
    pub scenario: Option<Text>,
    /// The surfaces that were watched. No other may be shown as unused.
    pub observed: BTreeSet<Surface>,
    /// What it could not watch, and why.
    pub unobserved: Vec<Unobserved>,
    /// The LSM hooks that were watched. No other may be shown as unused.
    #[serde(default)]
    pub hooks: BTreeSet<Text>,
    /// `None` in recordings from before there was a choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attach_mode: Option<AttachMode>,
}

vocabulary! {
    /// How the kernel programs were attached. See docs/accuracy.md.
    pub AttachMode {
        /// The cheapest way, which is exact only where the kernel never preempts a program.
        Fast = "fast",
        /// Exact even if the kernel preempts a program.
        PreemptSafe = "preempt-safe",
    }
}

impl Header {
    /// The format of recording that this release writes, and the highest that it reads.
    pub const FORMAT: u32 = 3;
}
