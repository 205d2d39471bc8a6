//! Sorts running processes into sandboxes, and guesses each thread's role.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::PathBuf,
};

use observatory_common::kernel::{RoleId, SandboxState, StateFolder, Traits};
use observatory_core::model::{Sandbox, Text};

use super::{
    confined::{self, Unit},
    containers::Containers,
    engines::Description,
    gvisor::Sentries,
    naming,
};
use crate::{
    host::process::{self, Process},
    rules::{Facts, OciCommand, Rules, option_value},
    session::Privacy,
};

/// The processes of one sandbox.
pub(crate) struct Group {
    pub runtime: Text,
    /// Its container's id, where it has one.
    pub id: Option<Text>,
    /// The processes whose parents are outside the sandbox.
    pub roots: Vec<u32>,
    /// The process with whose end the workload ends, if the guest has started.
    pub anchor: Option<u32>,
    /// The user who ran its runtime.
    pub owner: u32,
    pub state_folder: StateFolder,
    /// The index of the group that it is inside.
    pub parent: Option<usize>,
    /// Whether its anchor is in pid and mount namespaces that are the sandbox's own.
    pub has_namespaces: bool,
    bundle: Option<PathBuf>,
    unit: Option<Unit>,
}

impl Group {
    /// Adds its name, and all else that its engine or its command line says.
    pub(crate) fn describe(&self, rules: &Rules, privacy: &Privacy, sandbox: &mut Sandbox) {
        let root = self.roots[0];
        match &self.id {
            Some(id) => Description::of_container(id, self.bundle.as_deref()),
            None => naming::describe(rules, &self.runtime, root, &process::arguments(root)),
        }
        .apply_to(sandbox, privacy);
        self.unit.clone().into_iter().for_each(|it| it.apply_to(sandbox));
        let has_guest_role = rules.traits(&self.runtime).values().any(|role| role.untrusted);
        if let Some(guest) = self.anchor.filter(|_| has_guest_role).and_then(Process::read) {
            naming::set_program(sandbox, Text::from_bytes(&guest.name));
        }
    }
}

/// What one process shows of the sandbox that it is in.
struct Membership {
    unit: Option<Unit>,
    runtime: Text,
    id: Option<Text>,
    bundle: Option<PathBuf>,
    owner: Option<u32>,
    state_folder: StateFolder,
}

/// Where a thread belongs.
#[derive(Clone)]
pub(crate) enum Place {
    /// An index into [`Survey::groups`], and the role there.
    Sandbox(usize, RoleId),
    /// A plain program of this name.
    Outside(Vec<u8>),
}

pub(crate) struct Placed {
    pub pid: u32,
    pub tid: u32,
    pub place: Place,
}

/// It remembers where it put each process, so a later look agrees with an earlier one.
pub(crate) struct Survey<'a> {
    rules: &'a Rules,
    containers: Containers,
    /// Looked for when first needed.
    sentries: Option<Sentries>,
    own_pid_namespace: Option<u32>,
    /// By pid and start time: the place of the main thread.
    places: HashMap<(u32, u64), Place>,
    pub groups: Vec<Group>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(rules: &'a Rules) -> Self {
        let own_pid_namespace = process::namespace("self", "pid");
        Self {
            rules,
            containers: Containers::running(),
            sentries: None,
            own_pid_namespace,
            places: HashMap::new(),
            groups: Vec::new(),
        }
    }

    /// Places every thread of `roots`, of the processes placed before, and of their descendants.
    pub(crate) fn look(
        &mut self,
        processes: &BTreeMap<u32, Process>,
        roots: &[u32],
    ) -> Vec<Placed> {
        let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
        processes.values().for_each(|it| children.entry(it.parent).or_default().push(it.pid));
        let known = processes.values().filter(|it| self.places.contains_key(&(it.pid, it.started)));
        let mut next = Vec::from_iter(known.map(|it| it.pid).chain(roots.iter().copied()));
        let mut wanted = BTreeSet::new();
        while let Some(pid) = next.pop() {
            if wanted.insert(pid) {
                next.extend(children.get(&pid).into_iter().flatten());
            }
        }
        // Parents first.
        let mut wanted: Vec<&Process> =
            wanted.iter().filter_map(|pid| processes.get(pid)).collect();
        let depth = |process: &&Process| {
            std::iter::successors(Some(*process), |process| processes.get(&process.parent))
                .take(256)
                .count()
        };
        wanted.sort_by_cached_key(depth);
        wanted.into_iter().flat_map(|process| self.place(process, processes)).collect()
    }

    fn place(&mut self, process: &Process, processes: &BTreeMap<u32, Process>) -> Vec<Placed> {
        let inside = |place: &Place| {
            if let Place::Sandbox(group, role) = *place { Some((group, role)) } else { None }
        };
        let container = self.containers.holding(process.pid).map(|container| Membership {
            unit: None,
            runtime: container.runtime.into(),
            id: Some(container.id.clone()),
            bundle: container.bundle.clone(),
            owner: Some(container.owner),
            state_folder: container.state_folder,
        });
        // An orphan gets the init of its pid namespace as its parent, which may be another container's.
        let is_elsewhere = |&(group, _): &(usize, RoleId)| {
            let theirs = self.lineage(group).find_map(|it| it.id.as_ref());
            theirs.is_some() && container.as_ref().is_some_and(|own| own.id.as_ref() != theirs)
        };
        let parent = (processes.get(&process.parent))
            .and_then(|parent| inside(self.places.get(&(parent.pid, parent.started))?))
            .filter(|parent| !is_elsewhere(parent));
        let (threads, arguments, namespace) = (
            process.threads(),
            process::arguments(process.pid),
            process::namespace(process.pid, "pid"),
        );
        let command = arguments.first().map(|first| process::file_name(first)).unwrap_or_default();
        let has_own_pid_namespace =
            container.is_some() || namespace.is_some() && namespace != self.own_pid_namespace;
        let facts = |name| Facts {
            name,
            process: &process.name,
            command,
            parent: parent.map(|(_, role)| role),
            has_own_pid_namespace,
        };

        let before = self.places.get(&(process.pid, process.started)).and_then(inside);
        let rules = self.rules;
        let around = parent.filter(|_| before.is_none()).map(|(group, _)| group);
        let takes_runtimes =
            around.is_none_or(|group| self.lineage(group).all(|it| it.runtime == Sandbox::PROCESS));
        let is_in_guest =
            parent.is_none_or(|(_, role)| rules.identity(role, 0).traits.has(Traits::UNTRUSTED));
        let plain = |runtime: &str, unit| Membership {
            runtime: runtime.into(),
            id: None,
            bundle: None,
            owner: None,
            state_folder: StateFolder::UNKNOWN,
            unit,
        };
        let mut container = container;
        let mut new = None;
        if before.is_none() && takes_runtimes {
            let recognised =
                || threads.iter().find_map(|thread| rules.recognise(&facts(&thread.name)));
            // A container goes before any name, since a guest chooses its own.
            new = container
                .take()
                .or_else(|| self.membership(recognised()?, process, &arguments, processes))
                .or_else(|| confined::has_vm(process.pid).then(|| plain(Sandbox::KVM, None)));
        }
        if new.is_none() && before.is_none() && is_in_guest && confined::is_newly_confined(process)
        {
            new = Some(plain(Sandbox::PROCESS, Unit::of(process.pid)));
        }
        let has_room = |survey: &Self, group| {
            let outermost = survey.lineage(group).last().map(std::ptr::from_ref);
            let is_inside =
                |at: &usize| survey.lineage(*at).last().map(std::ptr::from_ref) == outermost;
            (0..survey.groups.len()).filter(is_inside).count() <= SandboxState::MAX_NESTED as usize
        };
        let group =
            match (new.filter(|_| around.is_none_or(|it| has_room(self, it))), before.or(parent)) {
                (Some(membership), _) => Some(self.join(membership, process.pid, around)),
                (None, Some((group, _))) => {
                    let known = &mut self.groups[group];
                    if known.runtime != Sandbox::PROCESS {
                        known.id =
                            known.id.take().or(container.as_ref().and_then(|it| it.id.clone()));
                        known.bundle = known.bundle.take().or(container.and_then(|it| it.bundle));
                    }
                    Some(group)
                }
                (None, None) => None,
            };
        let is_first = group.filter(|&it| Some(it) != parent.map(|(of, _)| of)).is_some();
        let facts =
            |name| Facts { parent: facts(name).parent.filter(|_| !is_first), ..facts(name) };
        if let Some(group) = group.filter(|&it| !self.groups[it].has_namespaces) {
            self.groups[group].has_namespaces = confined::has_new_namespaces(process);
        }

        let mut placed = Vec::new();
        for thread in &threads {
            let place = match group {
                Some(group) => {
                    Place::Sandbox(group, self.role(group, process.pid, &facts(&thread.name)))
                }
                None => Place::Outside(process.name.clone()),
            };
            let known = self.places.entry((process.pid, process.started)).or_insert(place.clone());
            if inside(known).is_none() {
                *known = place.clone();
            }
            placed.push(Placed { pid: process.pid, tid: thread.tid, place });
        }
        placed
    }

    /// A group, and then those around it.
    fn lineage(&self, group: usize) -> impl Iterator<Item = &Group> {
        std::iter::successors(self.groups.get(group), |it| self.groups.get(it.parent?))
    }

    fn role(&mut self, group: usize, pid: u32, facts: &Facts) -> RoleId {
        let (rules, group) = (self.rules, &mut self.groups[group]);
        let untrusted =
            facts.parent.filter(|&role| rules.identity(role, 0).traits.has(Traits::UNTRUSTED));
        let start = rules.start(&group.runtime, 0).map(|start| start.role);
        let role = untrusted
            .or_else(|| rules.guess(&group.runtime, facts))
            .or(facts.parent)
            .or(start)
            .unwrap_or(RoleId::ANY_PROGRAM);
        let is_init = self.containers.with_init(pid).is_some();
        if rules.runs_guest(role) && (group.anchor.is_none() || is_init) {
            group.anchor = Some(pid);
        }
        role
    }

    /// The sandbox that a process of the runtime serves. `None` if the process only runs a query.
    fn membership(
        &mut self,
        runtime: &str,
        process: &Process,
        arguments: &[Vec<u8>],
        processes: &BTreeMap<u32, Process>,
    ) -> Option<Membership> {
        let command = OciCommand::parse(arguments).filter(|_| self.rules.is_oci(runtime));
        let (id, bundle, owner) = match command {
            Some(command) if command.is_query() => return None,
            Some(command) => {
                let bundle =
                    command.makes_container().then(|| naming::bundle_of(process.pid, arguments));
                (Some(Text::from_bytes(command.id)), bundle.flatten(), process::uid(process.pid))
            }
            None if self.rules.is_joined_by_id(runtime) => {
                let sentries = self.sentries.get_or_insert_with(|| Sentries::among(processes));
                match sentries.served_by(process, arguments) {
                    Some((id, bundle)) => (Some(id), bundle, None),
                    None if self.rules.is_oci(runtime) => (None, None, None),
                    None => (arguments.last().map(|id| Text::from_bytes(id)), None, None),
                }
            }
            None => (None, None, None),
        };
        let state_folder =
            option_value(arguments, "root").map_or(StateFolder::UNKNOWN, StateFolder::of);
        Some(Membership { runtime: runtime.into(), id, bundle, owner, state_folder, unit: None })
    }

    /// The group with this id, or a new one.
    fn join(&mut self, membership: Membership, root: u32, parent: Option<usize>) -> usize {
        let Membership { runtime, id, bundle, owner, state_folder, unit } = membership;
        let same = self.groups.iter().position(|group| {
            (id.is_some() || unit.is_some() && parent == group.parent)
                && (&group.id, &group.runtime, &group.unit) == (&id, &runtime, &unit)
                && owner.is_none_or(|owner| owner == group.owner)
                && (state_folder == group.state_folder || state_folder.may_be(group.state_folder))
        });
        let index = same.unwrap_or_else(|| {
            let (roots, owner) = (Vec::new(), owner.unwrap_or(0));
            self.groups.push(Group {
                runtime,
                id,
                roots,
                anchor: None,
                owner,
                state_folder,
                parent,
                has_namespaces: false,
                unit,
                bundle: None,
            });
            self.groups.len() - 1
        });
        let group = &mut self.groups[index];
        group.bundle = group.bundle.take().or(bundle);
        if group.state_folder == StateFolder::UNKNOWN {
            group.state_folder = state_folder;
        }
        group.roots.push(root);
        index
    }
}
