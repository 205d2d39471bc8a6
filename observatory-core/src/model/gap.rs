//! What a recording lacks: events that were lost, and things that could not be observed at all.

use std::fmt;

use observatory_support::{
    phrase::{join, number},
    vocabulary,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Phase, Role, SandboxId, Surface};
use crate::model::Text;

vocabulary! {
    /// A way to lose something.
    pub GapKind {
        /// Events were not counted, or were counted under the wrong outcome.
        LostCounts = "lost_counts",
        /// Events were counted, but without their detail.
        LostDetail = "lost_detail",
        /// Task events, filters or refusal reports were dropped. Counts are not affected.
        LostEvents = "lost_events",
        /// A task could not be followed, so none of its calls were counted.
        LostTasks = "lost_tasks",
        /// Events were counted, but pooled under a catch-all role or sandbox.
        LostAttribution = "lost_attribution",
        /// The kernel skipped one of our programs.
        MissedRuns = "missed_runs",
        /// Devices, mounts or sysctls could not be read. No event was lost.
        UnreadGates = "unread_gates",
        /// Some denials are not listed. Their calls are counted.
        LostDenials = "lost_denials",
        /// Sandboxes inside this one were not kept apart from it. It has all that they did.
        LostNesting = "lost_nesting",
        /// Syscalls were not watched, at the user's wish.
        WithoutSyscalls = "without_syscalls",
        /// The target was already running.
        LateAttach = "late_attach",
        /// The recording ended while tasks still ran.
        Interrupted = "interrupted",
        /// The file ends before its trailer.
        CutFile = "cut_file",
        /// The command, the runtime or the guest failed, so the work was not all done.
        Failed = "failed",
    }
}

/// A loss. It spoils only conclusions that overlap it; a field that is `None` means "any".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize)]
pub struct Gap {
    /// What was lost.
    pub kind: GapKind,
    /// The surface that it touches. `None` is any.
    pub surface: Option<Surface>,
    /// The phase that it touches. `None` is any.
    pub phase: Option<Phase>,
    /// The role that it touches. `None` is any.
    pub role: Option<Role>,
    /// The sandbox that it touches. `None` is any.
    #[serde(default)]
    pub sandbox: Option<SandboxId>,
    /// One sentence for a person.
    pub why: Text,
    /// How many events, where that is known.
    pub count: Option<u64>,
}

impl Gap {
    /// Attaching late or detaching early shortens the recording, but loses no event within it.
    pub fn is_loss(&self) -> bool {
        !matches!(
            (self.kind, self.phase),
            (GapKind::LateAttach, Some(Phase::Setup))
                | (GapKind::Interrupted, Some(Phase::Teardown))
        )
    }

    /// Whether each event was still counted, under its role and outermost sandbox, with its filters.
    pub fn leaves_events_whole(&self) -> bool {
        matches!(self.kind, GapKind::UnreadGates | GapKind::LostDenials | GapKind::LostNesting)
    }

    /// A gap that may touch anything.
    pub fn new(kind: GapKind, why: impl Into<Text>) -> Self {
        Self {
            kind,
            surface: None,
            phase: None,
            role: None,
            sandbox: None,
            why: why.into(),
            count: None,
        }
    }
}

/// Its reason, with its size and what it touches.
impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let facts = [
            self.count.map(|count| format!("count {}", number(count))),
            self.sandbox.map(|sandbox| format!("sandbox {sandbox}")),
            self.surface.map(|surface| format!("surface {surface}")),
            self.phase.map(|phase| format!("phase {phase}")),
            self.role.as_ref().map(|role| format!("role {role}")),
        ];
        match join(facts.into_iter().flatten(), ", ").as_str() {
            "" => self.why.fmt(f),
            facts => write!(f, "{} ({facts})", self.why),
        }
    }
}

/// Something that this kernel or mode cannot see. It is never to be drawn as zero.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize)]
pub struct Unobserved {
    /// The surface that was not watched, or not all of it.
    pub surface: Surface,
    /// `None` is the whole surface.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
    /// The reason, for a person.
    pub why: Text,
}

/// The part of a surface that was not observed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize)]
pub enum Part {
    /// Of [`Surface::Path`], where paths are read from descriptors.
    #[serde(rename = "failed opens, and opens through io_uring")]
    FailedOpens,
    /// Of [`Surface::Capability`], where only capability sets are seen.
    #[serde(rename = "denials by LSMs")]
    DenialsByLsms,
    /// A part on which no verdict depends, in words for a person.
    #[serde(untagged)]
    Other(Text),
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FailedOpens => "failed opens, and opens through io_uring",
            Self::DenialsByLsms => "denials by LSMs",
            Self::Other(words) => words,
        })
    }
}
