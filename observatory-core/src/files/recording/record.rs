//! The lines of a recording.

use std::{collections::BTreeSet, os::unix::process::ExitStatusExt, process::ExitStatus};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    files::upgrade,
    model::{
        AttachMode, Confinement, Denial, FilterStack, Gap, Gates, GuestResult, Header, Kernel,
        Leak, Millis, Phase, Refusal, Row, Sandbox, SandboxId, StackId, StepResult, Surface,
        TaskEvent, Text, Unobserved, View,
    },
};

/// Stands for a [`Row`] in ticks. Ids count up from 0 within a run.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct RowId(pub u32);

/// A line is an object with one key, the kind of record: `{"tick": {…}}`.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Record {
    /// Starts a run.
    Header(Header),
    /// Only in format 2, whose header leaves out the surfaces that format 1 lacks.
    MoreSurfaces {
        /// Added to the header's `observed`.
        observed: BTreeSet<Surface>,
        /// Added to the header's `unobserved`.
        unobserved: Vec<Unobserved>,
    },
    /// The programs were attached again in this mode, which replaces the header's.
    AttachMode(AttachMode),
    /// A later record for the same id replaces an earlier one.
    Sandbox(Sandbox),
    /// The sandbox's last task has ended. No row, count, task or gap of it follows.
    SandboxEnd {
        /// When it ended.
        at: Millis,
        /// Which sandbox.
        sandbox: SandboxId,
    },
    /// Defines the next [`RowId`].
    #[serde(deserialize_with = "upgrade::row")]
    Row(Row),
    /// Adds to the counts.
    Tick(Tick),
    /// Starts a phase or a step.
    Phase(PhaseMark),
    /// Changes the tree of threads.
    Task(TaskEvent),
    /// Threads that came too fast to be listed in the tree. Their calls are counted all the same.
    Unlisted {
        /// How many more.
        threads: u64,
    },
    /// Defines a stack of seccomp filters.
    Stack {
        /// How groups of threads refer to it.
        id: StackId,
        /// Its filters, newest first.
        filters: FilterStack,
    },
    /// Replaces all that was said of this sandbox's confinement.
    Confinement {
        /// Which sandbox.
        sandbox: SandboxId,
        /// Its threads, grouped by role, filters and privileges.
        groups: Vec<Confinement>,
    },
    /// Replaces all that was said of the host's kernel.
    Kernel(Box<Kernel>),
    /// Replaces all that was said of this sandbox's gates.
    Gates {
        /// Which sandbox.
        sandbox: SandboxId,
        /// The gates of each of its roles.
        roles: Vec<Gates>,
    },
    /// Replaces what was said of the host's files that this sandbox has.
    View {
        /// Which sandbox.
        sandbox: SandboxId,
        /// Its guest's view.
        view: View,
    },
    /// Adds to the count of a denial.
    Denial {
        /// What was denied, and to whom.
        denial: Denial,
        /// How many more times.
        count: u64,
    },
    /// Seccomp refused a call.
    #[serde(deserialize_with = "upgrade::refusal")]
    Refusal(Refusal),
    /// The guest finished a step of its scenario.
    Step(StepResult),
    /// The guest tried an interface.
    Probe(GuestResult),
    /// The guest looked for a fact about its host.
    Leak(Leak),
    /// Gaps that differ only in their count add up.
    Gap(Gap),
    /// Ends a run.
    Trailer(Trailer),
}

impl Record {
    /// The one sandbox that it is about, if there is one.
    pub fn sandbox(&self) -> Option<SandboxId> {
        match self {
            Self::Sandbox(sandbox) => Some(sandbox.id),
            Self::SandboxEnd { sandbox, .. }
            | Self::Confinement { sandbox, .. }
            | Self::View { sandbox, .. }
            | Self::Gates { sandbox, .. } => Some(*sandbox),
            Self::Row(row) => Some(row.sandbox),
            Self::Phase(mark) => Some(mark.sandbox),
            Self::Task(event) => Some(event.sandbox),
            Self::Refusal(refusal) => Some(refusal.sandbox),
            Self::Denial { denial, .. } => Some(denial.sandbox),
            Self::Gap(gap) => gap.sandbox,
            _ => None,
        }
    }
}

/// What was counted since the tick before.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
pub struct Tick {
    /// When the counts were read.
    pub at: Millis,
    /// How much each row grew.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counts: Vec<(RowId, u64)>,
    /// How long the calls took, with `--latency`.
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
#[derive(Clone, Copy, Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
pub struct LatencyCount(pub RowId, pub u64, pub u64);

/// A sandbox entered a phase, or a step of its workload.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct PhaseMark {
    /// When it did.
    pub at: Millis,
    /// Which sandbox.
    pub sandbox: SandboxId,
    /// The phase that it is now in.
    pub phase: Phase,
    /// The step that it is now in, if any.
    pub step: Option<Text>,
}

/// The last record of a run that ended in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Trailer {
    /// The length of the run.
    pub at: Millis,
    /// The exit status of the command or runtime, as a shell gives it, if we started one.
    pub status: Option<u8>,
}

impl Trailer {
    /// For [`Trailer::status`]: 128 + N for a signal.
    pub fn shell_status(status: ExitStatus) -> u8 {
        let status = status.code().or(status.signal().map(|signal| 128 + signal));
        status.and_then(|status| status.try_into().ok()).unwrap_or(u8::MAX)
    }
}
