//! Keeps track of the living tasks, from the kernel's reports about them.

use std::{collections::HashMap, sync::Arc};

use observatory_common::kernel::{
    Change, Credentials, DenialReport, FilterReport, LandlockReport, TaskReport,
};
use observatory_core::{
    files::Record,
    model::{
        Millis, Namespace, Privileges, Role, Ruleset, SandboxId, StackId, TaskChange, TaskEvent,
        Text,
    },
};

use super::{
    confinement::{Confinements, ThreadState},
    denials::Caller,
    landlock::{self, Rulesets},
    output::{Allowance, Output},
    stacks::{self, Stacks},
};
use crate::{collect::callers::Lineages, host::process};

/// Task events of one sandbox: about 200 bytes each. Beyond this, new threads are counted but not listed.
const EVENTS: Allowance = Allowance::new(50_000, 20);

/// In the order of [`Credentials::namespaces`], with their names under /proc.
const NAMESPACES: [(Namespace, &str); 7] = [
    (Namespace::Cgroup, "cgroup"),
    (Namespace::Ipc, "ipc"),
    (Namespace::Mount, "mnt"),
    (Namespace::Net, "net"),
    (Namespace::Pid, "pid"),
    (Namespace::User, "user"),
    (Namespace::Uts, "uts"),
];

struct Tracked {
    state: ThreadState,
    /// The kernel's number for `state.stack`.
    stack_number: u32,
    /// A worker runs no code of the sandbox's, so its filters say nothing about the role.
    is_worker: bool,
    is_listed: bool,
    /// When the kernel wrote the last report that was applied.
    reported: u64,
    /// Its state when it, or the thread that it descends from, last ran a program.
    at_exec: Arc<ThreadState>,
}

pub(crate) struct Tasks {
    alive: HashMap<u64, Tracked>,
    stacks: Stacks,
    rulesets: Rulesets,
    confinements: Confinements,
    /// `None` unless the run names callers.
    pub lineages: Option<Lineages>,
    /// Ours and pid 1's, of each kind. A hardened service or a pod has some of its own.
    host_namespaces: [[Option<u32>; 2]; 7],
    /// Whether /proc numbers tasks as we do, and has labels to read.
    has_labels: bool,
    lsm: Option<&'static str>,
    has_foreign_tasks: bool,
    allowances: HashMap<SandboxId, Allowance>,
    unlisted: u64,
}

impl Tasks {
    pub(crate) fn new(names_callers: bool) -> Self {
        Self {
            alive: HashMap::new(),
            stacks: Stacks::default(),
            rulesets: Rulesets::default(),
            confinements: Confinements::default(),
            lineages: names_callers.then(Lineages::default),
            host_namespaces: NAMESPACES
                .map(|(_, name)| ["thread-self", "1"].map(|task| process::namespace(task, name))),
            has_labels: process::is_our_namespace() && process::label(std::process::id()).is_some(),
            // SELinux calls everything `kernel` until it has a policy.
            lsm: process::label(std::process::id())
                .filter(|it| *it != "kernel")
                .map(|it| if it.contains(':') { "selinux" } else { "apparmor" }),
            has_foreign_tasks: false,
            allowances: HashMap::new(),
            unlisted: 0,
        }
    }

    pub(crate) fn add_filter(&mut self, sandbox: SandboxId, piece: &FilterReport) {
        self.stacks.add(sandbox, piece);
    }

    pub(crate) fn add_landlock(&mut self, sandbox: SandboxId, report: &LandlockReport) {
        if let Some((ruleset, task)) =
            self.rulesets.take(sandbox, report).zip(self.alive.get_mut(&report.serial))
        {
            let layers = &mut task.state.privileges.rulesets;
            let size = layers.iter().chain([&ruleset]).map(landlock::size).sum::<usize>();
            layers.extend((size <= landlock::MAX_RULES).then_some(ruleset));
        }
    }

    pub(super) fn caller(&self, report: &DenialReport) -> Caller {
        let known = self.alive.get(&report.serial).map(|it| &it.state.privileges);
        let (label, rulesets) =
            known.map(|it| (it.label.clone(), it.rulesets.clone())).unwrap_or_default();
        Caller { privileges: self.privileges(&report.credentials, label, rulesets), lsm: self.lsm }
    }

    pub(crate) fn take_unused_stacks(&mut self) -> Vec<StackId> {
        self.stacks.take_unused()
    }

    /// Whether any task was outside the recorder's pid namespace.
    pub(crate) fn has_foreign_tasks(&self) -> bool {
        self.has_foreign_tasks
    }

    pub(crate) fn apply(
        &mut self,
        report: &TaskReport,
        sandbox: SandboxId,
        role: Role,
        command: Option<Text>,
        at: Millis,
        out: &mut Output,
    ) {
        self.has_foreign_tasks |= report.tid == 0;
        self.lineages.iter_mut().for_each(|lineages| lineages.apply(report, sandbox));
        let before = self.alive.get(&report.serial);
        // A snapshot is applied late: it must not undo a newer report, or re-add an exited task.
        if report.change == Change::NONE && before.is_none_or(|task| task.reported > report.time) {
            return;
        }
        let inherited = before.or_else(|| self.alive.get(&report.creator));
        let stack_number = match report.stack {
            TaskReport::CHANGING_STACK => inherited.map_or(0, |task| task.stack_number),
            number => number,
        };
        let stack = match inherited {
            _ if stack_number == 0 => None,
            Some(task) if task.stack_number == stack_number => task.state.stack,
            // A snapshot can show a stack just before the task's own report of it.
            _ => Some(
                self.stacks
                    .claim(stack_number, sandbox, out)
                    .or_else(|| self.stack_of_any(stack_number))
                    .unwrap_or_else(|| stacks::unknown(sandbox, out)),
            ),
        };
        let rulesets =
            inherited.map(|task| task.state.privileges.rulesets.clone()).unwrap_or_default();
        let at_exec = inherited.map(|task| task.at_exec.clone());
        if inherited.is_none_or(|task| task.state.sandbox != sandbox) {
            self.stacks.keep_for(sandbox, stack);
        }
        let label = match report.change {
            Change::EXEC | Change::FOUND if self.has_labels => process::label(report.tid),
            _ => inherited.and_then(|task| task.state.privileges.label.clone()),
        };
        let state = ThreadState {
            sandbox,
            role,
            name: Text::from_c_bytes(&report.name.to_bytes()),
            stack,
            privileges: self.privileges(&report.credentials, label, rulesets),
        };
        let is_listed = before.map(|task| task.is_listed);
        let is_listed = self.list(report, &state, is_listed, command, at, out);
        let is_worker = report.credentials.is_worker != 0;
        let at_exec = at_exec
            .filter(|_| report.change != Change::EXEC)
            .unwrap_or_else(|| Arc::new(state.clone()));
        let now =
            Tracked { at_exec, state, stack_number, is_worker, is_listed, reported: report.time };
        self.replace(report, now);
    }

    fn replace(&mut self, report: &TaskReport, now: Tracked) {
        let before = self.alive.remove(&report.serial).map(|task| {
            // What it did to confine a sandbox of its own must not improve the one that it has left.
            let has_left = ![SandboxId::OUTSIDE, now.state.sandbox].contains(&task.state.sandbox);
            if has_left && report.change == Change::EXEC {
                (*task.at_exec).clone()
            } else {
                task.state
            }
        });
        if before.as_ref() != Some(&now.state) {
            self.confinements.touch(now.state.sandbox);
        }
        if let Some(before) = before.filter(|before| {
            report.change == Change::EXEC
                && (&before.role, before.sandbox) != (&now.state.role, now.state.sandbox)
        }) {
            self.confinements.retire(&before, report.is_early != 0);
        }
        if report.change != Change::EXIT {
            self.alive.insert(report.serial, now);
        } else if !now.is_worker {
            self.confinements.retire(&now.state, report.is_early != 0);
        }
    }

    /// Writes the event, if the thread is in the tree or may join it. Returns whether it is.
    fn list(
        &mut self,
        report: &TaskReport,
        state: &ThreadState,
        is_listed: Option<bool>,
        command: Option<Text>,
        at: Millis,
        out: &mut Output,
    ) -> bool {
        let Some(change) = change(report.change).filter(|_| is_listed != Some(false)) else {
            return is_listed == Some(true);
        };
        // A thread that was listed is always seen to end.
        let allowance = self.allowances.entry(state.sandbox).or_insert(EVENTS);
        if !allowance.spend(1, at) && (change != TaskChange::Exit || is_listed.is_none()) {
            self.unlisted += u64::from(is_listed.is_none());
            return is_listed.is_some();
        }
        out.push(Record::Task(TaskEvent {
            at,
            change,
            serial: report.serial,
            tid: report.tid,
            pid: report.pid,
            parent_pid: report.parent_pid,
            sandbox: state.sandbox,
            role: state.role.clone(),
            name: state.name.clone(),
            command,
        }));
        true
    }

    /// After a lost report: forgets the tasks that a snapshot taken at `time` did not find.
    pub(crate) fn forget_unseen(&mut self, time: u64) {
        for (_, task) in self.alive.extract_if(|_, task| task.reported < time) {
            self.confinements.retire(&task.state, false);
        }
    }

    /// Writes what has changed, and frees all that is kept for the sandboxes that have `ended`.
    pub(crate) fn publish(
        &mut self,
        ended: &[SandboxId],
        is_last: bool,
        at: Millis,
        out: &mut Output,
    ) {
        let has_ended = |sandbox: SandboxId| ended.binary_search(&sandbox).is_ok();
        if !ended.is_empty() {
            // These are left only if the reports of their exits were lost.
            for (_, task) in self.alive.extract_if(|_, task| has_ended(task.state.sandbox)) {
                self.confinements.retire(&task.state, false);
            }
            self.allowances.retain(|&sandbox, _| !has_ended(sandbox));
            self.stacks.forget(ended);
            self.rulesets.forget(ended);
        }
        let alive = self.alive.values().filter(|task| !task.is_worker).map(|task| &task.state);
        self.confinements.publish(alive, |sandbox| is_last || has_ended(sandbox), at, out);
        if self.unlisted > 0 {
            out.push(Record::Unlisted { threads: std::mem::take(&mut self.unlisted) });
        }
    }

    /// For a task whose creator's report was lost.
    fn stack_of_any(&self, number: u32) -> Option<StackId> {
        const SEARCHED: usize = 64;
        let holder = self.alive.values().take(SEARCHED).find(|task| task.stack_number == number);
        holder?.state.stack
    }

    fn privileges(
        &self,
        credentials: &Credentials,
        label: Option<Text>,
        rulesets: Vec<Ruleset>,
    ) -> Privileges {
        let inodes = credentials.namespaces.iter().zip(self.host_namespaces);
        let foreign = NAMESPACES
            .iter()
            .zip(inodes)
            .filter(|&(_, (&inode, hosts))| inode != 0 && !hosts.contains(&Some(inode)));
        Privileges {
            uid: credentials.uid,
            capabilities: credentials.capabilities,
            no_new_privs: credentials.no_new_privs != 0,
            namespaces: foreign.map(|((namespace, _), _)| *namespace).collect(),
            label,
            landlock: credentials.has_landlock != 0,
            rulesets,
        }
    }
}

fn change(code: Change) -> Option<TaskChange> {
    Some(match code {
        Change::FOUND => TaskChange::Found,
        Change::BORN => TaskChange::Born,
        Change::EXEC => TaskChange::Exec,
        Change::RENAME => TaskChange::Rename,
        Change::ROLE => TaskChange::Role,
        Change::FILTER => TaskChange::Filter,
        Change::EXIT => TaskChange::Exit,
        _ => return None,
    })
}
