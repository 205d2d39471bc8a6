//! Groups each role's threads by the filters and privileges last in force.

use std::collections::{BTreeMap, BTreeSet};

use observatory_core::{
    files::Record,
    model::{Confinement, Gap, GapKind, Millis, Privileges, Role, SandboxId, StackId, Text},
};

use super::output::{Allowance, Output};

const MAX_GROUPS_PER_ROLE: usize = 64;
/// A record holds all of a sandbox's groups, and must stay far below the longest line that is read.
const MAX_GROUPS: usize = 8192;
/// Groups written for one sandbox: about 300 bytes each. Beyond this, a change waits its turn.
const WRITTEN_GROUPS: Allowance = Allowance::new(10_000, 100);
const MAX_NAMES: usize = 4;

/// One thread, as far as its confinement goes.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ThreadState {
    pub sandbox: SandboxId,
    pub role: Role,
    pub name: Text,
    pub stack: Option<StackId>,
    pub privileges: Privileges,
}

#[derive(Clone, Default)]
struct Members {
    threads: u64,
    names: BTreeSet<Text>,
}

type Groups = BTreeMap<(Option<StackId>, Privileges), Members>;

#[derive(Clone, Default)]
struct RoleGroups {
    /// Threads that ended during start-up. They are listed only if the role had no others, so that a
    /// sentry does not look unfiltered because one thread ended before the filter was installed.
    early: Groups,
    late: Groups,
}

#[derive(Clone, Default)]
struct SandboxGroups {
    roles: BTreeMap<Role, RoleGroups>,
    groups: usize,
    overflowed: bool,
}

impl SandboxGroups {
    fn add(&mut self, thread: &ThreadState, is_early: bool) {
        let role = self.roles.entry(thread.role.clone()).or_default();
        let groups = if is_early { &mut role.early } else { &mut role.late };
        let key = (thread.stack, thread.privileges.clone());
        if !groups.contains_key(&key) {
            if groups.len() >= MAX_GROUPS_PER_ROLE || self.groups >= MAX_GROUPS {
                self.overflowed = true;
                return;
            }
            self.groups += 1;
        }
        let members = groups.entry(key).or_default();
        members.threads += 1;
        if members.names.len() < MAX_NAMES {
            members.names.insert(thread.name.clone());
        }
    }

    fn into_list(self, sandbox: SandboxId) -> Vec<Confinement> {
        let mut list: Vec<Confinement> = Vec::new();
        for (role, RoleGroups { early, late }) in self.roles {
            for ((stack, privileges), Members { threads, names }) in
                if late.is_empty() { early } else { late }
            {
                let mut group =
                    Confinement { sandbox, role: role.clone(), stack, privileges, threads, names };
                // Some threads end before their LSM label can be read. Their group sorts just before
                // the one that differs only in having a label, and is merged into it.
                let unlabelled = Privileges { label: None, ..group.privileges.clone() };
                let is_like = |other: &mut Confinement| {
                    (&other.role, other.stack, &other.privileges) == (&role, stack, &unlabelled)
                };
                group.threads += list.pop_if(is_like).map_or(0, |brief| brief.threads);
                list.push(group);
            }
        }
        list
    }
}

struct SandboxConfinement {
    /// The threads that have ended.
    retired: SandboxGroups,
    published: Vec<Confinement>,
    has_changed: bool,
    allowance: Allowance,
}

#[derive(Default)]
pub(crate) struct Confinements(BTreeMap<SandboxId, SandboxConfinement>);

impl Confinements {
    fn changed(&mut self, sandbox: SandboxId) -> &mut SandboxConfinement {
        let entry = self.0.entry(sandbox).or_insert_with(|| SandboxConfinement {
            retired: SandboxGroups::default(),
            published: Vec::new(),
            has_changed: false,
            allowance: WRITTEN_GROUPS,
        });
        entry.has_changed = true;
        entry
    }

    /// A living thread of this sandbox has changed.
    pub(crate) fn touch(&mut self, sandbox: SandboxId) {
        self.changed(sandbox);
    }

    /// A thread has ended, or has left its role by an exec.
    pub(crate) fn retire(&mut self, thread: &ThreadState, is_early: bool) {
        self.changed(thread.sandbox).retired.add(thread, is_early);
    }

    /// Writes the sandboxes whose groups have changed, and forgets those for which it `is_final`.
    /// A mere change in the size of a group waits until then.
    pub(crate) fn publish<'a>(
        &mut self,
        alive: impl Iterator<Item = &'a ThreadState>,
        is_final: impl Fn(SandboxId) -> bool,
        at: Millis,
        out: &mut Output,
    ) {
        let mut due = BTreeMap::new();
        for (&id, sandbox) in &mut self.0 {
            if is_final(id) || sandbox.has_changed && sandbox.allowance.spend(0, at) {
                due.insert(id, sandbox.retired.clone());
            }
        }
        if due.is_empty() {
            return;
        }
        for thread in alive {
            if let Some(groups) = due.get_mut(&thread.sandbox) {
                groups.add(thread, false);
            }
        }
        for (id, groups) in due {
            if groups.overflowed {
                let why = "its threads had too many different filters and privileges to list";
                out.lose(Gap { sandbox: Some(id), ..Gap::new(GapKind::LostEvents, why) }, 1);
            }
            let (groups, sandbox) = (groups.into_list(id), self.changed(id));
            sandbox.has_changed = false;
            let same_kinds = sandbox.published.iter().map(kind).eq(groups.iter().map(kind));
            if !same_kinds || (is_final(id) && sandbox.published != groups) {
                sandbox.allowance.spend(groups.len() as u64, at);
                sandbox.published.clone_from(&groups);
                out.push(Record::Confinement { sandbox: id, groups });
            }
        }
        self.0.retain(|&id, _| !is_final(id));
    }
}

fn kind(group: &Confinement) -> (&Role, Option<StackId>, &Privileges) {
    (&group.role, group.stack, &group.privileges)
}
