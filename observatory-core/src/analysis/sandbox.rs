//! Splits a run into its sandboxes. A verdict about one must never rest on the records of another.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use observatory_support::phrase::{join, shorten, some_of};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    footprint::{Footprint, Run},
    model::{Confinement, Gates, Phase, Role, RoleTraits, Row, Sandbox, SandboxId, Text},
};

/// What a run holds about one sandbox and those inside it, or about the tasks outside any.
#[derive(Clone, Debug)]
pub(crate) struct SandboxView<'a> {
    pub run: &'a Run,
    pub id: SandboxId,
    /// With their counts. A call that is still in flight has a count of 0.
    pub rows: Vec<(&'a Row, u64)>,
    pub confinement: Vec<&'a Confinement>,
    pub gates: Vec<&'a Gates>,
}

/// The sandboxes of a run, in the order of their ids. There is always at least one.
pub(crate) fn sandboxes(run: &Run) -> Vec<SandboxView<'_>> {
    let blank =
        |id| SandboxView { run, id, rows: Vec::new(), confinement: Vec::new(), gates: Vec::new() };
    let mut views: BTreeMap<_, _> = run.sandboxes.keys().map(|&id| (id, blank(id))).collect();
    for seen in run.sightings().iter().filter(|seen| seen.count > 0 || seen.in_flight > 0) {
        for id in run.lineage(seen.row.sandbox) {
            views.entry(id).or_insert_with(|| blank(id)).rows.push((&seen.row, seen.count));
        }
    }
    for group in run.confinement() {
        for id in run.lineage(group.sandbox) {
            views.entry(id).or_insert_with(|| blank(id)).confinement.push(group);
        }
    }
    for (&of, gates) in &run.gates {
        run.lineage(of).for_each(|id| _ = views.entry(id).and_modify(|it| it.gates.extend(gates)));
    }
    if views.is_empty() {
        return vec![blank(SandboxId::OUTSIDE)];
    }
    views.into_values().collect()
}

impl Row {
    /// The same in no sandbox, to compare with another sandbox's.
    pub(crate) fn unplaced(&self) -> Self {
        Self { sandbox: SandboxId::OUTSIDE, ..self.clone() }
    }

    /// For a sandbox around the row's own, all that happens inside is its guest's work.
    pub fn as_guest_of(&self, sandbox: SandboxId) -> Self {
        Self { sandbox, role: "guest".into(), phase: Phase::Workload, ..self.clone() }
    }
}

impl Run {
    /// What a role is. A program outside any sandbox has no traits, whatever it is called.
    pub fn traits(&self, sandbox: SandboxId, role: &Role) -> RoleTraits {
        self.sandboxes.get(&sandbox).map(|sandbox| sandbox.traits(role)).unwrap_or_default()
    }
}

impl<'a> SandboxView<'a> {
    /// `None` for the tasks outside any sandbox.
    pub(crate) fn sandbox(&self) -> Option<&'a Sandbox> {
        self.run.sandboxes.get(&self.id)
    }

    /// For a list of all sandboxes, in which nothing may come twice.
    pub(crate) fn without_nested(mut self) -> Self {
        self.rows.retain(|(row, _)| row.sandbox == self.id);
        self.confinement.retain(|group| group.sandbox == self.id);
        self
    }

    /// Whether the recording has no sandbox around it.
    pub(crate) fn is_outermost(&self) -> bool {
        self.sandbox()
            .and_then(|it| it.parent)
            .is_none_or(|it| !self.run.sandboxes.contains_key(&it))
    }

    /// Whether it has helpers, and its only guests are in the sandboxes inside it.
    pub(crate) fn holds_only_helpers(&self) -> bool {
        let guests = || self.confinement.iter().filter(|it| self.traits(&it.role).untrusted);
        self.confinement.iter().any(|it| self.traits(&it.role).helps)
            && guests().next().is_some()
            && guests().all(|it| it.sandbox != self.id)
            && self
                .rows
                .iter()
                .all(|(row, _)| row.sandbox != self.id || !self.traits(&row.role).untrusted)
    }

    pub(crate) fn runtime(&self) -> Option<&'a Text> {
        self.sandbox().map(|sandbox| &sandbox.runtime)
    }

    pub(crate) fn traits(&self, role: &Role) -> RoleTraits {
        match self.runtime().is_some_and(|it| *it == Sandbox::PROCESS) {
            // Only such a sandbox can hold a runtime, and there that is the guest's own program.
            true => RoleTraits { untrusted: true, ..RoleTraits::default() },
            false => self.run.traits(self.id, role),
        }
    }

    /// One of its rows, as it counts for this sandbox.
    pub(crate) fn own(&self, row: &'a Row) -> Cow<'a, Row> {
        if row.sandbox == self.id {
            Cow::Borrowed(row)
        } else {
            Cow::Owned(row.as_guest_of(self.id))
        }
    }

    /// Each role that made a call or has a thread.
    pub(crate) fn roles(&self) -> BTreeSet<&'a Role> {
        let callers = self.rows.iter().map(|(row, _)| &row.role);
        callers.chain(self.confinement.iter().map(|group| &group.role)).collect()
    }

    pub(crate) fn label(&self) -> SandboxLabel {
        SandboxLabel::of(self.run, self.id)
    }
}

/// How an answer names its sandbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize)]
pub struct SandboxLabel {
    /// Its number within its run.
    pub id: SandboxId,
    /// `None` for the tasks outside any sandbox.
    pub runtime: Option<Text>,
    /// Its container's name, if it has one.
    pub name: Option<Text>,
}

impl SandboxLabel {
    /// The label of one of a run's sandboxes.
    pub fn of(run: &Run, id: SandboxId) -> Self {
        let sandbox = run.sandboxes.get(&id);
        Self {
            id,
            runtime: sandbox.map(|sandbox| sandbox.runtime.clone()),
            name: sandbox.and_then(|sandbox| sandbox.name.clone()),
        }
    }

    /// Its own name, or else its runtime's.
    pub fn name(&self) -> &str {
        self.name.as_deref().or(self.runtime.as_deref()).unwrap_or("outside any sandbox")
    }
}

/// `2 (web)`, or `2 (runc)` if it has no name.
impl fmt::Display for SandboxLabel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id, self.name())
    }
}

/// What was watched: `runc 1.1.5`, or the command line where no runtime was recognised.
pub(crate) fn subject(footprint: &Footprint) -> String {
    let sandboxes = footprint.runs().flat_map(|run| run.sandboxes.values());
    let mut subjects: BTreeSet<String> = sandboxes
        .map(|sandbox| join([&sandbox.runtime].into_iter().chain(&sandbox.version), " "))
        .collect();
    let bare = footprint.runs().filter(|run| run.sandboxes.is_empty());
    subjects.extend(bare.map(|run| shorten(&run.header.target, 60)));
    some_of(subjects, 3)
}
