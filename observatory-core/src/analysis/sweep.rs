//! What the work used, what the sweep reached, and what is allowed: for each role of a run with a sweep.

use std::collections::{BTreeMap, BTreeSet};

use observatory_common::protocol::sweep::STEP;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    exposure::{Interface, Reach, State},
    seccomp::{Filter, RoleCeiling},
};
use crate::{
    footprint::Run,
    model::{Abi, Role, Surface, Text},
};

/// The interfaces behind the subsystems that are not named after theirs.
const GATES: [(&str, &str); 4] =
    [("keys", "keyring"), ("perf", "perf_event"), ("modules", "module"), ("net", "inet")];

/// Three figures of one role: for its native syscalls, or for one subsystem's kernel functions.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize)]
pub struct Swept {
    /// Whose they are.
    pub role: Role,
    /// `None` for the syscalls.
    pub subsystem: Option<Text>,
    /// How many the other steps used.
    pub used: usize,
    /// How many the sweep reached.
    pub reached: usize,
    /// How many syscalls its filters allow. `None` for a subsystem, and unless all its threads have a known filter.
    pub allowed: Option<usize>,
    /// For a subsystem that lies behind an interface: the state of that.
    pub gate: Option<State>,
}

impl Swept {
    /// In the order of the roles, each with its syscalls first. There are none unless a run has a sweep.
    pub fn of_runs<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<Self> {
        let runs = Vec::from_iter(
            runs.into_iter().filter(|run| run.steps.iter().any(|it| it.name == STEP)),
        );
        let mut sets = BTreeMap::<_, [BTreeSet<_>; 2]>::new();
        for (run, (row, _)) in runs.iter().flat_map(|run| run.rows().map(move |it| (run, it))) {
            let subsystem = match row.surface {
                Surface::Syscall if row.abi.is_some_and(Abi::is_native) => None,
                Surface::Kfunc => row.detail.as_ref(),
                _ => continue,
            };
            let counts =
                row.outcome.reached_kernel() && run.traits(row.sandbox, &row.role).is_exposed();
            if let Some(step) = row.step.as_ref().filter(|_| counts) {
                sets.entry((&row.role, subsystem)).or_default()[usize::from(*step == STEP)]
                    .insert(&row.name);
            }
        }
        let groups = RoleCeiling::of_runs(runs.iter().copied());
        let allowed = |role: &Role| {
            let open = |group: &RoleCeiling| {
                group
                    .used_of_open()
                    .filter(|_| !matches!(group.filter, Filter::None))
                    .map(|(_, open)| open)
            };
            let all: Option<Vec<_>> =
                groups.iter().filter(|group| group.role == *role).map(open).collect();
            all?.into_iter().max()
        };
        let reaches = Vec::from_iter(runs.iter().copied().flat_map(Reach::of_run));
        let gate = |subsystem: &Text| {
            let name = GATES.iter().find(|it| *subsystem == it.0).map_or(&**subsystem, |it| it.1);
            let interface = Interface::all()
                .iter()
                .find(|it| it.name == name || it.module.as_deref() == Some(name))?;
            reaches.iter().map(|reach| reach.gates(interface, &[]).answer.state).min()
        };
        let figures = |((role, subsystem), [used, reached]): (
            (&Role, Option<&Text>),
            [BTreeSet<&Text>; 2],
        )| Self {
            role: role.clone(),
            subsystem: subsystem.cloned(),
            used: used.len(),
            reached: reached.len(),
            allowed: allowed(role).filter(|_| subsystem.is_none()),
            gate: subsystem.and_then(gate),
        };
        sets.into_iter().map(figures).collect()
    }
}
