//! The lines that `watch` prints. docs/watch.md lists their fields.

use std::collections::BTreeMap;

use jiff::Timestamp;
use observatory_capture::session::Caller;
use observatory_core::{
    analysis::{compare::AcceptedUses, exposure::Risk},
    model::{Abi, Action, Gap, Outcome, Refusal, Role, Row, Sandbox, SandboxId, Surface, Text},
};
use schemars::JsonSchema;
use serde::Serialize;

#[derive(JsonSchema, Serialize)]
pub(crate) struct EventLine<'a> {
    event: &'static str,
    time: String,
    /// `None` for a gap of the whole host.
    sandbox: Option<Named>,
    #[serde(flatten)]
    body: &'a Event,
}

impl<'a> EventLine<'a> {
    pub(crate) fn new(body: &'a Event, time: Timestamp, sandbox: Option<Named>) -> Self {
        Self { event: body.into(), time: format!("{time:.3}"), sandbox, body }
    }
}

#[derive(JsonSchema, Serialize)]
pub(crate) struct Named {
    pub id: SandboxId,
    runtime: Option<Text>,
    name: Option<Text>,
    container_id: Option<Text>,
    image: Option<Text>,
    labels: BTreeMap<Text, Text>,
    /// The sandbox that it runs inside.
    parent: Option<SandboxId>,
    launcher: Option<Text>,
    /// The worst first.
    risks: Vec<Risk>,
}

impl Named {
    /// `sandbox` is `None` for the tasks outside any.
    pub(crate) fn new(id: SandboxId, sandbox: Option<&Sandbox>, risks: Vec<Risk>) -> Self {
        Self {
            id,
            risks,
            runtime: sandbox.map(|it| it.runtime.clone()),
            parent: sandbox.and_then(|it| it.parent),
            launcher: sandbox.and_then(|it| it.launcher.clone()),
            name: sandbox.and_then(|it| it.name.clone()),
            container_id: sandbox.and_then(|it| it.container_id.clone()),
            image: sandbox.and_then(|it| it.image.clone()),
            labels: sandbox.map(|it| it.labels.clone()).unwrap_or_default(),
        }
    }
}

#[derive(JsonSchema, Serialize, strum::IntoStaticStr)]
#[serde(untagged)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Event {
    Started {
        kind: String,
        /// The name of the file that holds, or would hold, its kind's baseline. `None` if its kind is unknown.
        baseline: Option<String>,
        learning: bool,
        attached_late: bool,
        /// If not, its `risks` lack those of mounts, sockets and devices.
        gates_read: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        note: Option<&'static str>,
    },
    Ended {
        calls: u64,
        new_items: u64,
        lines_left_out: u64,
    },
    New {
        role: Role,
        surface: Surface,
        name: Text,
        detail: Option<Text>,
        outcome: Outcome,
        interface: Option<&'static str>,
        abi: Option<Abi>,
        errno: Option<Text>,
        /// Whether it is a risky act.
        risky: bool,
        /// The process that did it first, as the host numbers it.
        pid: Option<u32>,
        uid: Option<u32>,
        /// The name of the file that it was running. `None` if its reports were lost.
        program: Option<Text>,
        /// The nearest first.
        parents: Vec<Parent>,
        /// The recording that was being written.
        recording: Option<Text>,
        /// The line that accepts it in a baseline.
        accept: String,
    },
    Killed {
        role: Role,
        surface: Surface,
        name: Text,
        detail: Option<Text>,
        action: Action,
        call: Text,
        thread: Text,
    },
    Gap(Trouble),
}

#[derive(JsonSchema, Serialize)]
pub(crate) struct Parent {
    pid: u32,
    program: Text,
}

impl Event {
    pub(crate) fn new_item(
        row: &Row,
        sandbox: Option<&Sandbox>,
        caller: Option<&Caller>,
        recording: Option<Text>,
    ) -> Self {
        let Row { role, surface, name, detail, outcome, abi, errno, .. } = row.clone();
        let mut lineage = caller.into_iter().flat_map(|caller| caller.lineage.iter().cloned());
        Self::New {
            role,
            surface,
            name,
            detail,
            outcome,
            interface: row.interface().map(|it| it.name.as_str()),
            abi,
            errno,
            risky: row.risky_act(sandbox).is_some(),
            pid: caller.map(|it| it.pid),
            uid: caller.map(|it| it.uid),
            program: lineage.next().map(|it| it.program),
            parents: lineage.map(|it| Parent { pid: it.pid, program: it.program }).collect(),
            recording,
            accept: AcceptedUses::accepting_line(row, sandbox),
        }
    }

    pub(crate) fn killed(refusal: &Refusal) -> Self {
        let Refusal { role, syscall: name, detail, action, call, thread, .. } = refusal.clone();
        Self::Killed { role, surface: Surface::Syscall, name, detail, action, call, thread }
    }
}

/// Something that was not seen, not recorded or not printed.
#[derive(Clone, JsonSchema, Serialize)]
pub(crate) struct Trouble {
    /// A recording's kind of gap, or one of [`Self::KINDS`].
    pub kind: &'static str,
    pub why: Text,
    pub surface: Option<Surface>,
    pub count: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
}

impl Trouble {
    pub(crate) const NOT_RUNNING: &str = "not_running";
    pub(crate) const NOT_RECORDED: &str = "not_recorded";
    pub(crate) const LINES_LEFT_OUT: &str = "lines_left_out";
    pub(crate) const BROKEN_BASELINE: &str = "broken_baseline";
    pub(crate) const UNKNOWN_KIND: &str = "unknown_kind";
    pub(crate) const NOT_LEARNT: &str = "not_learnt";
    pub(crate) const NOT_SAVED: &str = "not_saved";
    pub(crate) const KINDS: [&str; 7] = [
        Self::NOT_RUNNING,
        Self::NOT_RECORDED,
        Self::LINES_LEFT_OUT,
        Self::BROKEN_BASELINE,
        Self::UNKNOWN_KIND,
        Self::NOT_LEARNT,
        Self::NOT_SAVED,
    ];

    pub(crate) fn new(kind: &'static str, why: impl Into<Text>) -> Self {
        Self { kind, why: why.into(), surface: None, count: None, from: None, to: None }
    }

    pub(crate) fn counted(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }

    pub(crate) fn between(self, from: Timestamp, to: Timestamp) -> Self {
        Self { from: Some(format!("{from:.3}")), to: Some(format!("{to:.3}")), ..self }
    }

    pub(crate) fn not_running(from: Timestamp, to: Timestamp) -> Self {
        if from > to {
            let why = format!(
                "watch was not running until {to:.0}, and cannot tell since when: it last ran at \
                 {from:.0}, so the clock has been set back"
            );
            return Self { from: None, ..Self::new(Self::NOT_RUNNING, why).between(from, to) };
        }
        let why = format!(
            "watch was not running from {from:.0} to {to:.0}, and saw nothing of that time"
        );
        Self::new(Self::NOT_RUNNING, why).between(from, to)
    }
}

impl From<&Gap> for Trouble {
    fn from(gap: &Gap) -> Self {
        Self {
            surface: gap.surface,
            count: gap.count,
            ..Self::new(gap.kind.into(), gap.why.clone())
        }
    }
}
