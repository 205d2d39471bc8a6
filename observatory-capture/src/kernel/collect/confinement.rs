//! Groups each role's threads by the filters and privileges last in force.

use std::collections::{BTreeMap, BTreeSet};

use observatory_core::{
    files::recording::Record,
    model::{Confinement, Gap, GapKind, Privileges, Role, SandboxId, StackId, text::Text},
};

use super::output::Output;

const MAX_GROUPS_PER_ROLE: usize = 64;
const MAX_NAMES: usize = 4;

/// One thread, as far as its confinement goes.
#[derive(Clone, PartialEq, Eq)]
pub struct Standing {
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
    /// Threads that ended during start-up. They speak for the role only if it had no others: a
    /// sentry is not unfiltered because a thread of its ended before the filter went in.
    early: Groups,
    late: Groups,
}

#[derive(Clone, Default)]
struct SandboxGroups {
    roles: BTreeMap<Role, RoleGroups>,
    overflowed: bool,
}

impl SandboxGroups {
    fn add(&mut self, thread: &Standing, is_early: bool) {
        let role = self.roles.entry(thread.role.clone()).or_default();
        let groups = if is_early { &mut role.early } else { &mut role.late };
        let key = (thread.stack, thread.privileges.clone());
        if groups.len() >= MAX_GROUPS_PER_ROLE && !groups.contains_key(&key) {
            self.overflowed = true;
            return;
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
                // Threads too brief for their label to be read sort just before their like.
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

#[derive(Default)]
pub struct Confinements {
    ended: BTreeMap<SandboxId, SandboxGroups>,
    changed: BTreeSet<SandboxId>,
    published: BTreeMap<SandboxId, Vec<Confinement>>,
}

impl Confinements {
    /// A living thread of this sandbox has changed.
    pub fn touch(&mut self, sandbox: SandboxId) {
        self.changed.insert(sandbox);
    }

    /// A thread has ended, or has left its role by an exec.
    pub fn retire(&mut self, thread: &Standing, is_early: bool) {
        self.touch(thread.sandbox);
        self.ended.entry(thread.sandbox).or_default().add(thread, is_early);
    }

    /// Writes the sandboxes whose groups have changed. A mere change in their sizes waits for the end.
    pub fn publish<'a>(
        &mut self,
        alive: impl Iterator<Item = &'a Standing>,
        is_last: bool,
        out: &mut Output,
    ) {
        if is_last {
            self.changed.extend(self.published.keys());
        }
        let changed = std::mem::take(&mut self.changed).into_iter();
        let mut now: BTreeMap<_, _> =
            changed.map(|id| (id, self.ended.get(&id).cloned().unwrap_or_default())).collect();
        if now.is_empty() {
            return;
        }
        for thread in alive {
            if let Some(groups) = now.get_mut(&thread.sandbox) {
                groups.add(thread, false);
            }
        }
        for (sandbox, groups) in now {
            if groups.overflowed {
                let why = "a role's threads had too many different filters and privileges to list";
                out.lose(Gap::new(GapKind::LostEvents, why), 1);
            }
            let groups = groups.into_list(sandbox);
            let before = self.published.entry(sandbox).or_default();
            let same_kinds = before.iter().map(kind).eq(groups.iter().map(kind));
            if !same_kinds || (is_last && *before != groups) {
                before.clone_from(&groups);
                out.push(Record::Confinement { sandbox, groups });
            }
        }
    }
}

fn kind(group: &Confinement) -> (&Role, Option<StackId>, &Privileges) {
    (&group.role, group.stack, &group.privileges)
}
