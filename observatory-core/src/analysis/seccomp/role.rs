//! Each role's ceiling beside what it used.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Access, Ceiling};
use crate::{
    footprint::Run,
    model::{Abi, Outcome, Privileges, Role, SandboxId, StackId, text::Text},
};

#[derive(Clone, Debug)]
pub enum Filter {
    /// A finding: the threads may make any call.
    None,
    /// The threads are filtered, but the recording does not hold their filters.
    Lost,
    Known(Arc<Ceiling>),
}

/// Threads of one role with the same filters last in force.
///
/// Calls are counted by role, so the three sets of native syscall names cover all the role's threads
/// in these sandboxes, also those that are shown apart.
#[derive(Clone, Debug)]
pub struct RoleCeiling {
    pub role: Role,
    pub sandboxes: BTreeSet<SandboxId>,
    /// The most in any one run.
    pub threads: u64,
    /// The names of a few of the threads.
    pub names: BTreeSet<Text>,
    /// One entry, unless the threads differ in this.
    pub privileges: BTreeSet<Privileges>,
    pub filter: Filter,
    /// Calls that reached the kernel: under a filter, or for [`Filter::None`] without one.
    pub used: BTreeSet<Text>,
    /// Calls made while no filter was in force. Empty for [`Filter::None`].
    pub before_filter: BTreeSet<Text>,
    pub refused: BTreeSet<Text>,
}

/// The ceilings of one run, or of several, in the order of their roles' names.
///
/// Filters that name a pid or a descriptor differ in every run, so threads of different runs are
/// pooled when their filters differ in nothing else. The first run's conditions are kept.
pub fn roles<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<RoleCeiling> {
    let mut all: Vec<RoleCeiling> = Vec::new();
    for run in runs {
        let mut unmatched: Vec<usize> = (0..all.len()).collect();
        for group in of_run(run) {
            match unmatched.iter().position(|&earlier| all[earlier].is_like(&group)) {
                Some(found) => all[unmatched.remove(found)].pool(group),
                None => all.push(group),
            }
        }
    }
    all.sort_by(|a, b| a.role.cmp(&b.role).then(b.threads.cmp(&a.threads)));
    all
}

fn of_run(run: &Run) -> Vec<RoleCeiling> {
    // Two ids may name equal stacks, as when many sandboxes load one profile.
    let mut first_ids = BTreeMap::new();
    let mut groups: BTreeMap<&Role, BTreeMap<Option<StackId>, RoleCeiling>> = BTreeMap::new();
    for threads in run.confinement() {
        let stack = threads.stack.map(|id| (id, run.stacks.get(&id)));
        let id = stack.map(|(id, stack)| *first_ids.entry(stack).or_insert(id));
        let group = groups.entry(&threads.role).or_default().entry(id).or_insert_with(|| {
            let filter = match stack {
                None => Filter::None,
                Some((_, None)) => Filter::Lost,
                Some((_, Some(stack))) => Filter::Known(Ceiling::of(stack)),
            };
            RoleCeiling::new(threads.role.clone(), filter)
        });
        group.sandboxes.insert(threads.sandbox);
        group.threads = group.threads.saturating_add(threads.threads);
        group.names.extend(threads.names.iter().cloned());
        group.privileges.insert(threads.privileges.clone());
    }

    let seen = run.sightings().iter().filter(|seen| seen.count > 0 || seen.in_flight > 0);
    for row in seen.map(|seen| &seen.row).filter(|row| row.abi == Some(Abi::X86_64)) {
        let of_role = groups.get_mut(&row.role).into_iter().flat_map(BTreeMap::values_mut);
        for group in of_role.filter(|group| group.sandboxes.contains(&row.sandbox)) {
            let is_filtered = !matches!(group.filter, Filter::None);
            let names = match (row.outcome, row.filtered, is_filtered) {
                (Outcome::Intercepted, ..) | (_, true, false) => continue,
                (Outcome::Refused, ..) => &mut group.refused,
                (_, false, true) => &mut group.before_filter,
                _ => &mut group.used,
            };
            names.insert(row.name.clone());
        }
    }
    groups.into_values().flat_map(BTreeMap::into_values).collect()
}

impl RoleCeiling {
    fn new(role: Role, filter: Filter) -> Self {
        let (sandboxes, names, privileges, used, before_filter, refused) = Default::default();
        Self {
            role,
            sandboxes,
            threads: 0,
            names,
            privileges,
            filter,
            used,
            before_filter,
            refused,
        }
    }

    pub fn ceiling(&self) -> Option<&Ceiling> {
        match &self.filter {
            Filter::Known(ceiling) => Some(ceiling),
            Filter::None | Filter::Lost => None,
        }
    }

    /// How many native syscalls the ceiling leaves open, and before that, how many of them were used.
    pub fn used_of_open(&self) -> Option<(usize, usize)> {
        let open = self.ceiling()?.open(Abi::X86_64).count();
        Some((open - self.never_used().len(), open))
    }

    /// The native syscalls that are open, and were not used under a filter.
    pub fn never_used(&self) -> Vec<&Text> {
        let open = self.ceiling().into_iter().flat_map(|ceiling| ceiling.open(Abi::X86_64));
        open.filter(|name| !self.used.contains(*name)).collect()
    }

    /// Calls that these filters refuse, yet the role used: under an earlier filter, or in other threads.
    pub fn used_beyond(&self) -> Vec<&Text> {
        let is_refused = |name: &&Text| {
            self.ceiling()
                .is_some_and(|ceiling| ceiling.access(Abi::X86_64, name) == Access::Refused)
        };
        self.used.iter().filter(is_refused).collect()
    }

    fn is_like(&self, other: &Self) -> bool {
        self.role == other.role
            && match (&self.filter, &other.filter) {
                (Filter::Known(a), Filter::Known(b)) => a.has_outline_of(b),
                (Filter::None, Filter::None) | (Filter::Lost, Filter::Lost) => true,
                _ => false,
            }
    }

    fn pool(&mut self, other: Self) {
        self.threads = self.threads.max(other.threads);
        self.sandboxes.extend(other.sandboxes);
        self.names.extend(other.names);
        self.privileges.extend(other.privileges);
        self.used.extend(other.used);
        self.before_filter.extend(other.before_filter);
        self.refused.extend(other.refused);
    }
}
