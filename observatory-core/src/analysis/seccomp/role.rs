//! Each role's ceiling beside what it used.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Access, Ceiling};
use crate::{
    analysis::sandbox::{SandboxView, sandboxes},
    footprint::Run,
    model::{Abi, Outcome, Privileges, Role, RoleTraits, Row, SandboxId, StackId, Text},
};

/// What is known of the seccomp filters of some threads.
#[derive(Clone, Debug)]
pub enum Filter {
    /// The threads have no filter, and may make any call.
    None,
    /// The threads are filtered, but the recording does not hold their filters.
    Lost,
    /// They were read, and let this through.
    Known(Arc<Ceiling>),
}

/// Threads of one role and runtime with the same filters last in force.
///
/// Calls are counted by role, so the three sets of native syscall names cover all the role's threads
/// in these sandboxes, also those that are shown apart.
#[derive(Clone, Debug)]
pub struct RoleCeiling {
    /// The role of the threads.
    pub role: Role,
    /// What that role is.
    pub traits: RoleTraits,
    /// `None` outside any sandbox.
    pub runtime: Option<Text>,
    /// The ABI that the sets of names, and the counts of them, are about.
    pub native: Abi,
    /// The sandboxes that have such threads.
    pub sandboxes: BTreeSet<SandboxId>,
    /// The most in any one run.
    pub threads: u64,
    /// The names of a few of the threads.
    pub names: BTreeSet<Text>,
    /// One entry, unless the threads differ in this.
    pub privileges: BTreeSet<Privileges>,
    /// Their filters.
    pub filter: Filter,
    /// Calls that reached the kernel: under a filter, or for [`Filter::None`] without one.
    pub used: BTreeSet<Text>,
    /// Calls made while no filter was in force. Empty for [`Filter::None`].
    pub before_filter: BTreeSet<Text>,
    /// The syscalls that their filters refused at least once.
    pub refused: BTreeSet<Text>,
}

impl RoleCeiling {
    /// The ceilings of one run, or of several, in the order of their roles' names.
    ///
    /// Filters that name a pid or a descriptor differ in every run, so threads of different runs are
    /// pooled when their filters differ in nothing else. The first run's conditions are kept.
    pub fn of_runs<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<RoleCeiling> {
        let mut all: Vec<RoleCeiling> = Vec::new();
        for run in runs {
            let mut unmatched: Vec<usize> = (0..all.len()).collect();
            for group in roles_in(&Vec::from_iter(
                sandboxes(run).into_iter().map(SandboxView::without_nested),
            )) {
                match unmatched.iter().position(|&earlier| all[earlier].is_like(&group)) {
                    Some(found) => all[unmatched.remove(found)].pool(group),
                    None => all.push(group),
                }
            }
        }
        all.sort_by(|a, b| a.role.cmp(&b.role).then(b.threads.cmp(&a.threads)));
        all
    }

    fn new(sandbox: &SandboxView, role: &Role, filter: Filter) -> Self {
        let (sandboxes, names, privileges, used, before_filter, refused) = Default::default();
        Self {
            role: role.clone(),
            traits: sandbox.traits(role),
            runtime: sandbox.runtime().cloned(),
            native: sandbox.run.header.host.arch.native_abi(),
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

    fn add_use(&mut self, row: &Row) {
        let is_filtered = !matches!(self.filter, Filter::None);
        let names = match (row.outcome, row.filtered, is_filtered) {
            _ if row.abi != Some(self.native) => return,
            (Outcome::Intercepted, ..) | (_, true, false) => return,
            (Outcome::Refused, ..) => &mut self.refused,
            (_, false, true) => &mut self.before_filter,
            _ => &mut self.used,
        };
        names.insert(row.name.clone());
    }

    /// `None` if they have no filter, or it was lost.
    pub fn ceiling(&self) -> Option<&Ceiling> {
        match &self.filter {
            Filter::Known(ceiling) => Some(ceiling),
            Filter::None | Filter::Lost => None,
        }
    }

    /// `(used, open)`: of the native syscalls that the ceiling leaves open, how many were used.
    pub fn used_of_open(&self) -> Option<(usize, usize)> {
        let open = self.ceiling()?.open(self.native).count();
        Some((open - self.never_used().len(), open))
    }

    /// The native syscalls that are open, and were not used under a filter.
    pub fn never_used(&self) -> Vec<&Text> {
        let open = self.ceiling().into_iter().flat_map(|ceiling| ceiling.open(self.native));
        open.filter(|name| !self.used.contains(*name)).collect()
    }

    /// Calls that these filters refuse, yet the role used: under an earlier filter, or in other threads.
    pub fn used_beyond(&self) -> Vec<&Text> {
        let is_refused = |name: &&Text| {
            self.ceiling()
                .is_some_and(|ceiling| ceiling.access(self.native, name) == Access::Refused)
        };
        self.used.iter().filter(is_refused).collect()
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.role, &self.runtime, self.native) == (&other.role, &other.runtime, other.native)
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

/// The ceilings of some sandboxes of one run. Those with equal filters share an entry.
pub(crate) fn roles_in<'a>(
    sandboxes: impl IntoIterator<Item = &'a SandboxView<'a>>,
) -> Vec<RoleCeiling> {
    // Two ids may name stacks that do the same, as when many sandboxes load one profile.
    let (mut by_stack, mut by_meaning) = (BTreeMap::new(), BTreeMap::new());
    let mut groups: BTreeMap<(&Role, Option<StackId>, Option<&Text>), RoleCeiling> =
        BTreeMap::new();
    for sandbox in sandboxes {
        let mut stacks_of = BTreeMap::<&Role, BTreeSet<_>>::new();
        for threads in &sandbox.confinement {
            let (id, filter) = threads.stack.map_or((None, Filter::None), |id| {
                let stack = sandbox.run.stacks.get(&id);
                let first = by_stack.entry(stack).or_insert_with(|| {
                    let ceiling =
                        stack.map(|stack| Ceiling::of(stack, sandbox.run.header.host.arch));
                    let meaning = ceiling.as_deref().map(Ceiling::meaning);
                    let own = (Some(id), ceiling.map_or(Filter::Lost, Filter::Known));
                    by_meaning.entry(meaning).or_insert(own).clone()
                });
                first.clone()
            });
            stacks_of.entry(&threads.role).or_default().insert(id);
            let group = groups
                .entry((&threads.role, id, sandbox.runtime()))
                .or_insert_with(|| RoleCeiling::new(sandbox, &threads.role, filter));
            group.sandboxes.insert(sandbox.id);
            group.threads = group.threads.saturating_add(threads.threads);
            group.names.extend(threads.names.iter().cloned());
            group.privileges.insert(threads.privileges.clone());
        }
        for (row, _) in &sandbox.rows {
            for &id in stacks_of.get(&row.role).into_iter().flatten() {
                groups.entry((&row.role, id, sandbox.runtime())).and_modify(|it| it.add_use(row));
            }
        }
    }
    groups.into_values().collect()
}
