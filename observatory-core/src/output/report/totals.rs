//! Counts what reached the host kernel, for the tables that open a report.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    footprint::Footprint,
    model::{Abi, Phase, Role, Row, Surface, Text},
};

/// The distinct names among some rows, and their number of events.
#[derive(Default)]
pub(super) struct Totals<'a> {
    pub names: BTreeSet<(&'a Text, Option<Abi>)>,
    pub events: u64,
}

/// The [`Totals`] for each phase, and under `None` for the whole run.
#[derive(Default)]
pub(super) struct ByPhase<'a>(BTreeMap<Option<Phase>, Totals<'a>>);

impl<'a> ByPhase<'a> {
    pub(super) fn of(footprint: &'a Footprint, surface: Surface) -> Self {
        let mut totals = Self::default();
        reached(footprint, surface).for_each(|(row, count)| totals.add(row, count));
        totals
    }

    /// Each role's syscalls, with the roles in the order of the phases in which they begin.
    pub(crate) fn of_roles(footprint: &'a Footprint) -> Vec<(&'a Role, Self)> {
        let mut roles = BTreeMap::<_, Self>::new();
        for (row, count) in reached(footprint, Surface::Syscall) {
            roles.entry(&row.role).or_default().add(row, count);
        }
        let mut roles = Vec::from_iter(roles);
        let guests = guests(footprint);
        roles.sort_by_key(|(role, totals)| (guests.contains(role), totals.phases().next()));
        roles
    }

    fn add(&mut self, row: &'a Row, count: u64) {
        for phase in [Some(row.phase), None] {
            let totals = self.0.entry(phase).or_default();
            totals.names.insert((&row.name, row.abi));
            totals.events = totals.events.saturating_add(count);
        }
    }

    pub(super) fn get(&self, phase: Option<Phase>) -> Option<&Totals<'a>> {
        self.0.get(&phase)
    }

    pub(crate) fn distinct(&self, phase: Option<Phase>) -> u64 {
        self.get(phase).map_or(0, |totals| totals.names.len() as u64)
    }

    /// How many of the distinct names are of an ABI that is not the host's own.
    pub(super) fn foreign(&self, phase: Option<Phase>) -> u64 {
        let names = self.get(phase).into_iter().flat_map(|totals| &totals.names);
        names.filter(|(_, abi)| abi.is_some_and(|abi| !abi.is_native())).count() as u64
    }

    pub(super) fn events(&self, phase: Option<Phase>) -> u64 {
        self.get(phase).map_or(0, |totals| totals.events)
    }

    pub(super) fn phases(&self) -> impl Iterator<Item = Phase> {
        self.0.keys().copied().flatten()
    }
}

/// The roles that are untrusted code in any sandbox.
pub(super) fn guests(footprint: &Footprint) -> BTreeSet<&Role> {
    let mut guests = BTreeSet::new();
    for run in footprint.runs() {
        let rows = run.rows().filter(|(row, _)| run.traits(row.sandbox, &row.role).untrusted);
        guests.extend(rows.map(|(row, _)| &row.role));
    }
    guests
}

/// The rows of a surface whose code ran in the host kernel.
pub(super) fn reached(
    footprint: &Footprint,
    surface: Surface,
) -> impl Iterator<Item = (&Row, u64)> {
    footprint.rows().filter(move |(row, _)| row.surface == surface && row.outcome.reached_kernel())
}

/// What one name on a surface is called, and what one event.
pub(super) fn nouns(surface: Surface) -> (&'static str, &'static str) {
    match surface {
        Surface::Syscall => ("syscall", "call"),
        Surface::Lsm => ("LSM hook", "check"),
        Surface::Capability => ("capability", "check"),
        Surface::IoUring => ("io_uring operation", "request"),
        Surface::KvmExit => ("KVM exit reason", "exit"),
        Surface::Netlink => ("netlink message type", "message"),
        Surface::KvmRequest => ("KVM request", "use"),
        Surface::IoctlTarget => ("ioctl target", "call"),
        Surface::Path => ("path", "use"),
        Surface::Kfunc => ("kernel function", "hit"),
    }
}

/// The plural of a surface's noun, for a heading.
pub(super) fn heading(surface: Surface) -> String {
    match nouns(surface).0 {
        "capability" => "capabilities".to_owned(),
        noun => format!("{noun}s"),
    }
}
