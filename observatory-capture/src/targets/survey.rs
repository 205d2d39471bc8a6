//! Sorts running processes into sandboxes, and guesses each thread's role.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use observatory_common::kernel::{RoleId, Traits};
use observatory_core::model::text::Text;

use super::{
    containers::{self, Container},
    process::{self, Process},
};
use crate::rules::{Facts, Rules};

/// The processes of one sandbox.
pub struct Group {
    pub runtime: Text,
    /// Its container's id, where it has one.
    pub id: Option<Text>,
    /// Those of its processes whose parents are not in it.
    pub roots: Vec<u32>,
    /// The process with whose end the workload ends, if the guest has started.
    pub anchor: Option<u32>,
}

/// Where a thread belongs.
#[derive(Clone)]
pub enum Place {
    /// An index into [`Survey::groups`], and the role there.
    Sandbox(usize, RoleId),
    /// A plain program of this name.
    Outside(Vec<u8>),
}

pub struct Placed {
    pub pid: u32,
    pub tid: u32,
    pub place: Place,
}

/// It remembers where it put each process, so a later look agrees with an earlier one.
pub struct Survey<'a> {
    rules: &'a Rules,
    containers: Vec<Container>,
    own_pid_namespace: Option<u64>,
    /// By pid and start time: the place of the main thread.
    places: HashMap<(u32, u64), Place>,
    pub groups: Vec<Group>,
}

impl<'a> Survey<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        let own_pid_namespace = process::pid_namespace(std::process::id());
        Self {
            rules,
            containers: containers::running(),
            own_pid_namespace,
            places: HashMap::new(),
            groups: Vec::new(),
        }
    }

    /// Places every thread of `roots`, of the processes placed before, and of their descendants.
    pub fn look(&mut self, processes: &BTreeMap<u32, Process>, roots: &[u32]) -> Vec<Placed> {
        let mut children: HashMap<u32, Vec<u32>> = HashMap::new();
        processes
            .values()
            .for_each(|process| children.entry(process.parent).or_default().push(process.pid));
        let known = processes
            .values()
            .filter(|process| self.places.contains_key(&(process.pid, process.started)));
        let (mut wanted, mut next) = (
            BTreeSet::new(),
            Vec::from_iter(known.map(|process| process.pid).chain(roots.iter().copied())),
        );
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
        wanted
            .into_iter()
            .flat_map(|process| self.place(process, processes.get(&process.parent)))
            .collect()
    }

    fn place(&mut self, process: &Process, parent: Option<&Process>) -> Vec<Placed> {
        let inside = |place: &Place| {
            if let Place::Sandbox(group, role) = *place { Some((group, role)) } else { None }
        };
        let parent =
            parent.and_then(|parent| inside(self.places.get(&(parent.pid, parent.started))?));
        let (threads, arguments, namespace) =
            (process.threads(), process.arguments(), process::pid_namespace(process.pid));
        let command = arguments
            .first()
            .and_then(|first| first.rsplit(|&byte| byte == b'/').next())
            .unwrap_or_default();
        let has_own_pid_namespace = namespace.is_some() && namespace != self.own_pid_namespace;
        let facts = |name| Facts {
            name,
            process: &process.name,
            command,
            parent: parent.map(|(_, role)| role),
            has_own_pid_namespace,
        };

        let before = self.places.get(&(process.pid, process.started)).and_then(inside);
        let container = self.containers.iter().find(|container| {
            container.init == process.pid
                || has_own_pid_namespace && container.pid_namespace == namespace
        });
        let container = container.map(|container| (container.runtime, container.id.clone()));
        let rules = self.rules;
        let group = match (before.or(parent), container) {
            (Some((group, _)), container) => {
                self.groups[group].id =
                    self.groups[group].id.take().or(container.map(|(_, id)| id));
                Some(group)
            }
            // Before any name, since a guest chooses its own.
            (None, Some((runtime, id))) => Some(self.join(runtime, Some(id), process.pid)),
            (None, None) => threads
                .iter()
                .find_map(|thread| rules.recognise(&facts(&thread.name)))
                .map(|runtime| {
                    let id = arguments.last().filter(|_| rules.is_joined_by_id(runtime));
                    self.join(runtime, id.map(|id| Text::from_bytes(id)), process.pid)
                }),
        };

        let mut placed = Vec::new();
        for thread in &threads {
            let place = match group {
                Some(group) => {
                    Place::Sandbox(group, self.role(group, process.pid, &facts(&thread.name)))
                }
                None => Place::Outside(process.name.clone()),
            };
            self.places.entry((process.pid, process.started)).or_insert_with(|| place.clone());
            placed.push(Placed { pid: process.pid, tid: thread.tid, place });
        }
        placed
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
        let is_init = self.containers.iter().any(|container| container.init == pid);
        if rules.runs_guest(role) && (group.anchor.is_none() || is_init) {
            group.anchor = Some(pid);
        }
        role
    }

    /// The group with this id, or a new one.
    fn join(&mut self, runtime: &str, id: Option<Text>, root: u32) -> usize {
        let same = self
            .groups
            .iter()
            .position(|group| id.is_some() && group.id == id && group.runtime == runtime);
        let index = same.unwrap_or_else(|| {
            self.groups.push(Group {
                runtime: runtime.into(),
                id,
                roots: Vec::new(),
                anchor: None,
            });
            self.groups.len() - 1
        });
        self.groups[index].roots.push(root);
        index
    }
}
