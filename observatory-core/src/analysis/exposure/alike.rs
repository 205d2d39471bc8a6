//! Works each answer out once for sandboxes that are alike, as a host's containers mostly are.

use std::collections::{BTreeMap, BTreeSet};

use super::reach::Reach;
use crate::{
    analysis::sandbox::SandboxView,
    model::{Gap, Gates, Privileges, Role, RoleTraits, Row, RunId, StackId, Text},
};

/// How many kinds are remembered, so that unlike sandboxes are not each compared with all the rest.
const KEPT: usize = 64;

/// All that the verdicts of a [`Reach`] depend on.
#[derive(PartialEq)]
struct Grounds<'a> {
    run: &'a RunId,
    runtime: Option<&'a Text>,
    settings: Option<&'a [Text]>,
    roles: BTreeMap<&'a Role, RoleTraits>,
    exposed: BTreeSet<&'a Role>,
    /// How many of the host's earlier settings it has lived under.
    earlier_kernels: usize,
    threads: Vec<(&'a Role, Option<StackId>, &'a Privileges, &'a BTreeSet<Text>)>,
    gates: Vec<&'a Gates>,
    /// Each with whether it is the sandbox's own.
    rows: BTreeSet<(Row, bool)>,
    gaps: Vec<Gap>,
    helpers: Option<Box<Self>>,
}

impl<'a> Grounds<'a> {
    fn of(reach: &Reach<'a>) -> Self {
        let view @ SandboxView { run, id, rows, confinement, gates } = &reach.sandbox;
        let started = view.sandbox().and_then(|it| it.started).unwrap_or_default();
        let gaps = reach.coverage.gaps.iter();
        Self {
            run: &run.header.run,
            runtime: view.runtime(),
            settings: view.sandbox().map(|it| &it.settings[..]),
            roles: view.roles().into_iter().map(|role| (role, view.traits(role))).collect(),
            exposed: reach.exposed.clone(),
            earlier_kernels: run.earlier_kernels.iter().filter(|it| it.0 >= started).count(),
            threads: confinement
                .iter()
                .map(|it| (&it.role, it.stack, &it.privileges, &it.names))
                .collect(),
            gates: gates.clone(),
            rows: rows.iter().map(|(row, _)| (row.unplaced(), row.sandbox == *id)).collect(),
            gaps: gaps.map(|gap| Gap { sandbox: None, count: None, ..gap.clone() }).collect(),
            helpers: reach.helpers.as_deref().map(Self::of).map(Box::new),
        }
    }
}

/// The answers to one question, for the kinds of sandbox that it was last asked about.
pub(crate) struct Alike<'a, T>(Vec<(Grounds<'a>, T)>);

impl<'a, T: Clone> Alike<'a, T> {
    pub(crate) fn new() -> Self {
        Self(Vec::new())
    }

    /// `answer` may depend on neither the sandbox's name nor its view of the host's files.
    pub(crate) fn get(&mut self, reach: &Reach<'a>, answer: impl FnOnce() -> T) -> T {
        let grounds = Grounds::of(reach);
        let known = self.0.iter().position(|(known, _)| *known == grounds);
        let answer = known.map_or_else(answer, |at| self.0.remove(at).1);
        self.0.insert(0, (grounds, answer.clone()));
        self.0.truncate(KEPT);
        answer
    }
}
