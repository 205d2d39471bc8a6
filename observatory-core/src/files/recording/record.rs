//! The lines of a recording.

use std::{collections::BTreeSet, os::unix::process::ExitStatusExt, process::ExitStatus};

use serde::{Deserialize, Serialize};

use crate::model::{
    AttachMode, Confinement, FilterStack, Gap, Gates, GuestResult, Header, Kernel, Leak, Millis,
    Phase, Refusal, Row, Sandbox, SandboxId, StackId, StepResult, Surface, TaskEvent, Unobserved,
    names::renewed, text::Text,
};

/// The format in the headers that this release writes, and the highest that it reads in one.
/// `format_2.rs` explains the marker line that makes older readers refuse newer surfaces.
pub const FORMAT: u32 = 1;

/// Stands for a [`Row`] in ticks. Ids count up from 0 within a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RowId(pub u32);

/// A line is an object with one key, the kind of record: `{"tick": {…}}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Record {
    Header(Header),
    /// Adds to the header the surfaces that format 1 lacks.
    MoreSurfaces {
        observed: BTreeSet<Surface>,
        unobserved: Vec<Unobserved>,
    },
    /// The programs were attached again in this mode, which replaces the header's.
    AttachMode(AttachMode),
    /// A later record for the same id replaces an earlier one.
    Sandbox(Sandbox),
    /// The sandbox's last task has ended. No row, count, task or gap of it follows.
    SandboxEnd {
        at: Millis,
        sandbox: SandboxId,
    },
    /// Defines the next [`RowId`].
    #[serde(deserialize_with = "renewed::row")]
    Row(Row),
    Tick(Tick),
    Phase(PhaseMark),
    Task(TaskEvent),
    /// Threads that came too fast to be listed in the tree. Their calls are counted all the same.
    Unlisted {
        threads: u64,
    },
    Stack {
        id: StackId,
        filters: FilterStack,
    },
    /// Replaces all that was said of this sandbox's confinement.
    Confinement {
        sandbox: SandboxId,
        groups: Vec<Confinement>,
    },
    /// Replaces all that was said of the host's kernel.
    Kernel(Box<Kernel>),
    /// Replaces all that was said of this sandbox's gates.
    Gates {
        sandbox: SandboxId,
        roles: Vec<Gates>,
    },
    #[serde(deserialize_with = "renewed::refusal")]
    Refusal(Refusal),
    Step(StepResult),
    Probe(GuestResult),
    Leak(Leak),
    /// Gaps that differ only in their count add up.
    Gap(Gap),
    Trailer(Trailer),
}

impl Record {
    /// The one sandbox that it is about, if there is one.
    pub fn sandbox(&self) -> Option<SandboxId> {
        match self {
            Self::Sandbox(sandbox) => Some(sandbox.id),
            Self::SandboxEnd { sandbox, .. }
            | Self::Confinement { sandbox, .. }
            | Self::Gates { sandbox, .. } => Some(*sandbox),
            Self::Row(row) => Some(row.sandbox),
            Self::Phase(mark) => Some(mark.sandbox),
            Self::Task(event) => Some(event.sandbox),
            Self::Refusal(refusal) => Some(refusal.sandbox),
            Self::Gap(gap) => gap.sandbox,
            _ => None,
        }
    }
}

/// What was counted since the tick before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tick {
    pub at: Millis,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<(RowId, u64)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub latencies: Vec<LatencyCount>,
    /// Calls that have not returned, as their `unfinished` rows. It is a snapshot, not a delta;
    /// `None` keeps the last one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<Vec<(RowId, u64)>>,
}

impl Tick {
    /// Gives each row its new id, and drops those that have none.
    pub fn renumber(&mut self, mut new_id: impl FnMut(RowId) -> Option<RowId>) {
        let mut update = |id: &mut RowId| new_id(*id).map(|new| *id = new).is_some();
        self.counts.retain_mut(|(id, _)| update(id));
        self.latencies.retain_mut(|latency| update(&mut latency.0));
        self.in_flight.iter_mut().for_each(|calls| calls.retain_mut(|(id, _)| update(id)));
    }
}

/// A row, the upper edge of a histogram bucket in nanoseconds, and how many calls fell in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatencyCount(pub RowId, pub u64, pub u64);

/// A sandbox entered a phase, or a step of its workload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PhaseMark {
    pub at: Millis,
    pub sandbox: SandboxId,
    pub phase: Phase,
    pub step: Option<Text>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trailer {
    pub at: Millis,
    /// The exit status of the command or runtime, as a shell gives it, if we started one.
    pub status: Option<u8>,
}

/// For [`Trailer::status`]: 128 + N for a signal.
pub fn shell_status(status: ExitStatus) -> u8 {
    let status = status.code().or(status.signal().map(|signal| 128 + signal));
    status.and_then(|status| status.try_into().ok()).unwrap_or(u8::MAX)
}
