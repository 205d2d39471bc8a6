//! The answers of the `exposure` command for the interfaces that have probes, as `show` gives them.

use std::collections::{BTreeMap, BTreeSet};

use observatory_common::protocol::PROBES;
use observatory_support::{
    document::{Align, Block, Cell, Document, Table},
    phrase::{join, some_of},
    vocabulary,
};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    analysis::{
        exposure::{Alike, Interface, Reach, State},
        sandbox::SandboxLabel,
    },
    footprint::{Footprint, Run},
    model::Role,
    output::exposure::tone,
};

vocabulary! {
    /// A [`State`], in the words of `show`. The widest comes first.
    pub ShownState {
        /// Its kernel code ran for the sandbox after set-up.
        Touched = "touched",
        /// Every gate in front of it is open.
        Open = "open",
        /// No gate is known to be closed, and the recording lacks one.
        Unknown = "unknown",
        /// A gate is closed, be it the seccomp filter or another.
        Filtered = "filtered",
    }
}

impl From<State> for ShownState {
    fn from(state: State) -> Self {
        match state {
            State::Touched => Self::Touched,
            State::Open => Self::Open,
            State::Unknown => Self::Unknown,
            State::Closed => Self::Filtered,
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize)]
pub(super) struct InterfaceReach {
    name: &'static str,
    risky: bool,
    #[serde(skip)]
    state: State,
    reach: ShownState,
    /// The roles that have that reach.
    roles: BTreeSet<Role>,
}

#[derive(JsonSchema, Serialize)]
pub(super) struct SandboxReach {
    sandbox: SandboxLabel,
    interfaces: Vec<InterfaceReach>,
}

pub(super) fn by_sandbox(run: &Run) -> Vec<SandboxReach> {
    let (reaches, mut alike) = (Reach::of_run(run), Alike::new());
    let of_sandbox = |reach| {
        let of_interface = |name| {
            let interface = Interface::builtin(name);
            let verdict = Reach::verdict(reach, interface);
            let (state, risky) = (verdict.answer.state, interface.risky);
            InterfaceReach { name, risky, state, reach: state.into(), roles: verdict.roles }
        };
        let interfaces = alike.get(reach, || PROBES.map(of_interface).into());
        SandboxReach { sandbox: reach.sandbox.label(), interfaces }
    };
    reaches.iter().map(of_sandbox).collect()
}

/// For each interface, the widest answer of any sandbox in any run.
pub(super) fn widest(footprint: &Footprint) -> Vec<InterfaceReach> {
    let sandboxes = footprint.runs().flat_map(by_sandbox).map(|sandbox| sandbox.interfaces);
    let widest = sandboxes.reduce(|mut widest, others| {
        for (widest, other) in widest.iter_mut().zip(others) {
            if other.state == widest.state {
                widest.roles.extend(other.roles);
            } else if other.state < widest.state {
                *widest = other;
            }
        }
        widest
    });
    widest.unwrap_or_default()
}

/// Sandboxes with the same answers share a table.
pub(super) fn document(footprint: &Footprint) -> Document {
    let mut alike = BTreeMap::<_, BTreeSet<_>>::new();
    for SandboxReach { sandbox, interfaces } in footprint.runs().flat_map(by_sandbox) {
        alike.entry(interfaces).or_default().insert(sandbox);
    }
    let mut alike = Vec::from_iter(alike);
    alike.sort_by(|(_, a), (_, b)| a.cmp(b));
    let is_one = matches!(&alike[..], [(_, sandboxes)] if sandboxes.len() == 1);
    let heading = "Primitives: kernel features that were used (touched), are allowed (open) or are refused (filtered)";
    let heading = (!alike.is_empty()).then(|| Block::Heading(heading.into()));
    let tables = alike.into_iter().flat_map(|(interfaces, sandboxes)| {
        let title = (!is_one).then(|| Block::Heading(format!("sandbox {}", some_of(sandboxes, 8))));
        title.into_iter().chain([Block::Table(table(interfaces))])
    });
    heading.into_iter().chain(tables).collect()
}

fn table(interfaces: Vec<InterfaceReach>) -> Table {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for InterfaceReach { name, state, roles, .. } in interfaces {
        groups.entry((state, roles)).or_default().push(name);
    }
    let mut table = Table::new([("", Align::Left); 3]).indented(2);
    for ((state, roles), names) in groups {
        let state = Cell::toned(ShownState::from(state), tone(state));
        table.row([state, some_of(roles, 4).into(), join(names, " ").into()]);
    }
    table
}
