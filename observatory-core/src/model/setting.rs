//! Where and how a run was recorded.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Abi, Surface, Unobserved, vocabulary};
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
    #[serde(default)]
    pub arch: Arch,
}

/// The first two numbers of a release.
pub fn kernel_version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}

vocabulary! {
    /// The host's processor architecture. Recordings that name none were made on x86-64.
    #[derive(Default)]
    Arch {
        #[default]
        X86_64 = "x86_64",
    }
}

impl Arch {
    /// The calling convention of programs built for this architecture.
    pub fn native_abi(self) -> Abi {
        match self {
            Self::X86_64 => Abi::X86_64,
        }
    }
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
    /// `None` in recordings from before there was a choice.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attach_mode: Option<AttachMode>,
}

vocabulary! {
    /// How the kernel programs were attached. See docs/accuracy.md.
    AttachMode {
        /// The cheapest way, which is exact only where the kernel never preempts a program.
        Fast = "fast",
        /// Exact even if the kernel preempts a program.
        PreemptSafe = "preempt-safe",
    }
}
