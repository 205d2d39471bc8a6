//! What one sandbox can reach: its threads' gates, set beside what it was seen to do.

use std::collections::BTreeSet;

use super::{
    answer::{Answer, State},
    change::{Change, Fix},
    filter::{Filter, multiplexer},
    interface::Interface,
    reason::{Reason, Why},
    threads::{Attempt, Seccomp, Threads},
};
use crate::{
    analysis::{
        call::SOCKETCALL,
        coverage::Coverage,
        sandbox::{SandboxView, sandboxes},
        seccomp::io_uring_can,
    },
    footprint::Run,
    model::{Namespace, Outcome, Phase, Presence, Role, RoleTraits, Row, SandboxId, Surface, Text},
};

/// With one of these, the kernel turned the call away at a gate.
const TURNED_AWAY: [&str; 6] =
    ["EPERM", "EACCES", "ENOSYS", "EAFNOSUPPORT", "EPROTONOSUPPORT", "ENOSPC"];

pub(super) fn makes_a_vm_confidential(row: &Row) -> bool {
    row.surface == Surface::Syscall
        && row.name == "ioctl"
        && row.detail.as_deref() == Some("KVM_MEMORY_ENCRYPT_OP")
}

fn bears_on_reach(row: &Row) -> bool {
    match row.surface {
        Surface::Syscall => row.may_reach_an_interface() || makes_a_vm_confidential(row),
        Surface::Capability | Surface::Kfunc => true,
        _ => row.interface().is_some(),
    }
}

/// An answer for a whole sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub answer: Answer,
    /// Whether the guest would first have to take over a thread that serves it.
    pub after_takeover: bool,
    /// The roles that have this answer.
    pub roles: BTreeSet<Role>,
}

impl Verdict {
    pub(crate) fn why(&self) -> Why {
        let for_roles = if self.after_takeover { self.roles.clone() } else { BTreeSet::new() };
        Why { for_roles, reasons: self.answer.reasons.clone() }
    }
}

/// One sandbox, prepared for questions about the interfaces that it can reach.
pub(crate) struct Reach<'a> {
    /// Of its rows, only those that [bear on](bears_on_reach) an answer.
    pub sandbox: SandboxView<'a>,
    /// The roles that run the guest's code or serve it.
    pub(crate) exposed: BTreeSet<&'a Role>,
    /// The interfaces of its risky acts.
    pub(super) tried: BTreeSet<&'static str>,
    threads: Vec<Threads<'a>>,
    /// The rows of those roles whose code ran in the kernel after set-up.
    used: Vec<&'a Row>,
    pub(super) coverage: Coverage,
    /// The programs that its launcher runs beside the command.
    pub(super) helpers: Option<Box<Self>>,
}

impl<'a> Reach<'a> {
    /// Leaves out a sandbox that never had a guest, such as that of `runc --version`. The tasks
    /// outside any sandbox are judged only if no sandbox is: otherwise they started the sandboxes.
    pub(crate) fn of_run(run: &'a Run) -> Vec<Self> {
        let mut all = sandboxes(run);
        // It only holds a launcher's helpers, and the sandbox inside it answers for the command.
        let holders = Vec::from_iter(all.extract_if(.., |it| it.holds_only_helpers()));
        let with_helpers = |sandbox: SandboxView<'a>| {
            let parent = sandbox.sandbox().and_then(|it| it.parent);
            let holder = holders.iter().find(|it| Some(it.id) == parent);
            let helpers = Self::of_helpers(holder.unwrap_or(&sandbox)).map(Box::new);
            Self {
                helpers,
                ..Self::new(sandbox, |it| it.untrusted || it.serves_guest || it.shares_memory)
            }
        };
        let mut all = Vec::from_iter(all.into_iter().map(with_helpers));
        let is_outside = |reach: &Self| reach.sandbox.id == SandboxId::OUTSIDE;
        // Where records were lost, a sandbox may have had a guest that was not seen.
        all.retain(|it| !it.exposed.is_empty() || !it.coverage.has_all_confinement());
        if !all.iter().all(is_outside) {
            all.retain(|reach| !is_outside(reach));
        }
        all
    }

    fn of_helpers(sandbox: &SandboxView<'a>) -> Option<Self> {
        let has_any = sandbox.confinement.iter().any(|it| sandbox.traits(&it.role).helps);
        has_any.then(|| Self::new(sandbox.clone(), |it| it.helps))
    }

    fn new(mut sandbox: SandboxView<'a>, is_judged: fn(RoleTraits) -> bool) -> Self {
        let (run, mut exposed) = (sandbox.run, sandbox.roles());
        sandbox.rows =
            sandbox.rows.iter().copied().filter(|(row, _)| bears_on_reach(row)).collect();
        let is_guest = |role: &Role| {
            sandbox.sandbox().is_none()
                || sandbox.traits(role).untrusted
                || sandbox.traits(role).helps
        };
        exposed.retain(|role| sandbox.sandbox().is_none() || is_judged(sandbox.traits(role)));
        let groups = sandbox.confinement.iter().filter(|group| exposed.contains(&group.role));
        let threads = groups.map(|&group| Threads {
            role: &group.role,
            names: &group.names,
            is_guest: is_guest(&group.role),
            seccomp: match group.stack.map(|id| run.stacks.get(&id)) {
                None => Seccomp::None,
                Some(None) => Seccomp::Lost,
                Some(Some(stack)) => Seccomp::Known(Filter::of(stack, run.header.host.arch)),
            },
            privileges: &group.privileges,
            gates: Vec::from_iter(
                sandbox
                    .gates
                    .iter()
                    .copied()
                    .filter(|it| it.role.as_ref().is_none_or(|role| *role == group.role)),
            ),
        });
        let threads = threads.collect();
        let runtime = sandbox.runtime().map_or("", |runtime| runtime);
        let used = sandbox.rows.iter().map(|&(row, _)| row).filter(|row| {
            (row.phase != Phase::Setup || row.sandbox != sandbox.id)
                && row.surface != Surface::Kfunc
                && row.outcome.reached_kernel()
                && exposed.contains(&row.role)
                && !row.is_machinery_of(runtime)
        });
        let (used, coverage) = (used.collect(), Coverage::of_sandbox(run, sandbox.id));
        let acts = sandbox
            .rows
            .iter()
            .filter_map(|(row, _)| sandbox.own(row).risky_act(sandbox.sandbox()));
        let tried = acts.map(|it| it.name.as_str()).collect();
        Self { sandbox, exposed, tried, threads, used, coverage, helpers: None }
    }

    /// Those of a few of its threads.
    pub(super) fn names(&self) -> impl Iterator<Item = &Text> {
        self.threads.iter().flat_map(|it| it.names)
    }

    /// Whether any of the guest's own code makes calls to the host kernel.
    pub(crate) fn has_direct_guest(&self) -> bool {
        self.sandbox.sandbox().is_none()
            || self.exposed.iter().any(|role| self.sandbox.traits(role).untrusted)
    }

    /// Whether it was touched and, if not, what its gates say.
    pub(crate) fn verdict(&self, interface: &'static Interface) -> Verdict {
        let gated = self.gates(interface, &[]);
        let is_touch = |row: &&Row| {
            // A netlink row shows that a message was sent, and not that it was accepted.
            let is_proof = row.outcome == Outcome::Ok && row.surface != Surface::Netlink;
            let is_denied = row.outcome == Outcome::Error
                && row.errno.as_deref().is_none_or(|errno| TURNED_AWAY.contains(&errno));
            let has_passed = match gated.answer.state {
                State::Closed => false,
                // With no outcome either, nothing says that the call got past the gates.
                State::Unknown if row.outcome == Outcome::Entered => false,
                _ => !is_denied,
            };
            interface.is_touched_by(row) && (is_proof || has_passed)
        };
        let rows = Vec::from_iter(self.used.iter().copied().filter(is_touch));
        if rows.is_empty() {
            return gated;
        }
        let roles: BTreeSet<_> = rows.iter().map(|row| row.role.clone()).collect();
        let names = rows.iter().map(|row| row.name.clone()).collect();
        let why = Reason::Used { roles: roles.clone(), names };
        Verdict { answer: Answer::new(State::Touched, why), after_takeover: false, roles }
    }

    /// What the gates would say after these changes.
    pub(crate) fn gates(&self, interface: &'static Interface, changes: &[Change]) -> Verdict {
        self.widest(changes, |attempt| attempt.with_caveats(interface, attempt.reach(interface)))
    }

    /// Whether a file system of one of these types is mounted in its view, or can be.
    pub(crate) fn file_system(
        &self,
        types: &[String],
        in_userns: bool,
        changes: &[Change],
    ) -> Verdict {
        let first_in =
            |mounted: &BTreeSet<_>| types.iter().find(|it| mounted.contains(it.as_str()));
        self.widest(changes, |attempt| {
            let own = attempt.threads.gates.iter().find_map(|gates| first_in(&gates.file_systems));
            let mounted = match (own, attempt.kernel.map(|it| first_in(&it.file_systems))) {
                (Some(name), _) => Answer::open(Reason::Mounted(name.clone())),
                // An overlay does not show what it is made of.
                (None, Some(Some(name))) => Answer::open(Reason::MountedOnHost(name.clone())),
                (None, Some(None)) if !attempt.threads.gates.is_empty() => {
                    Answer::closed(Reason::NotMounted(types[0].clone()))
                }
                (None, _) => Answer::unknown(Reason::MountsNotRecorded),
            };
            let mount = match in_userns {
                true => attempt.reach(Interface::builtin("mount")),
                false => attempt.may_mount_anything(),
            };
            Answer::any([mounted, mount.if_open(Reason::CanMount(types[0].clone()))])
        })
    }

    fn attempt<'b>(&'b self, threads: &'b Threads<'a>, changes: &'b [Change]) -> Attempt<'b> {
        let run = self.sandbox.run;
        Attempt { threads, header: &run.header, kernel: run.kernel.as_ref(), changes }
    }

    fn widest(&self, changes: &[Change], judge: impl Fn(&Attempt) -> Answer) -> Verdict {
        // What was open for a part of the sandbox's life is open.
        let started = self.sandbox.sandbox().and_then(|it| it.started).unwrap_or_default();
        let earlier =
            self.sandbox.run.earlier_kernels.iter().filter(|(until, _)| *until >= started);
        let (mut answers, mut is_closed_for_some) = (Vec::new(), false);
        for threads in &self.threads {
            let now = self.attempt(threads, changes);
            let before = earlier.clone().map(|(_, it)| judge(&Attempt { kernel: Some(it), ..now }));
            let own = Vec::from_iter([judge(&now)].into_iter().chain(before));
            is_closed_for_some |=
                threads.is_guest && own.iter().all(|it| it.state == State::Closed);
            answers.extend(own.into_iter().map(|answer| (threads, answer)));
        }
        let rank = |(threads, answer): &(&Threads, Answer)| (answer.state, !threads.is_guest);
        let best = answers.iter().map(rank).min();
        let is_whole = self.coverage.has_all_confinement()
            && self.exposed.iter().all(|&role| self.threads.iter().any(|it| it.role == role));
        let Some((state, after_takeover)) = best.filter(|it| is_whole || it.0 != State::Closed)
        else {
            let answer = Answer::unknown(Reason::ThreadsNotRecorded);
            return Verdict { answer, after_takeover: false, roles: BTreeSet::new() };
        };
        answers.retain(|each| rank(each) == (state, after_takeover));
        if state == State::Open && is_closed_for_some {
            let names = BTreeSet::from_iter(answers.iter().flat_map(|(it, _)| it.names).cloned());
            answers
                .iter_mut()
                .for_each(|(_, it)| it.reasons.insert(0, Reason::OnlyIn(names.clone())));
        }
        Verdict {
            roles: answers.iter().map(|(threads, _)| threads.role.clone()).collect(),
            answer: Answer::any(answers.into_iter().map(|(_, answer)| answer)),
            after_takeover: after_takeover && state != State::Closed,
        }
    }

    /// Each single change that closes it or, if there is none, each pair or triple that does.
    pub(crate) fn fixes(&self, interface: &'static Interface) -> Vec<Fix> {
        self.fixes_after(interface, &[], self.candidates(interface))
    }

    /// The same from these `candidates`, for a sandbox that has had the changes `made`.
    pub(crate) fn fixes_after(
        &self,
        interface: &'static Interface,
        made: &[Change],
        candidates: Vec<Change>,
    ) -> Vec<Fix> {
        let subset = |bits: u32| -> Vec<Change> {
            let chosen = candidates.iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1);
            chosen.map(|(_, change)| change.clone()).collect()
        };
        let closes = |bits| {
            self.gates(interface, &[made, &subset(bits)].concat()).answer.state == State::Closed
        };
        if closes(0) {
            return Vec::new();
        }
        let mut closing: Vec<u32> = Vec::new();
        for size in 1..=3 {
            let all = (1..1_u32 << candidates.len()).filter(|bits| bits.count_ones() == size);
            closing.extend(all.filter(|&bits| closes(bits)));
            if !closing.is_empty() {
                break;
            }
        }
        let arch = self.sandbox.run.header.host.arch;
        let fix = |changes: Vec<Change>| {
            let ways_around = changes.iter().filter_map(|change| match change {
                Change::Refuse(interface) => Some(self.uses_a_way_around(interface)),
                _ => None,
            });
            Fix { arch, used: any_use(ways_around.chain([self.uses_any(&changes)])), changes }
        };
        let mut fixes = Vec::from_iter(closing.into_iter().map(subset).map(fix));
        // First what is safest to apply: unused, for this sandbox alone, and with no side effect.
        fixes.sort_by_key(|fix| {
            let refuses_more = fix.changes.iter().any(|it| it.refuses_more(arch));
            (fix.used == Some(true), fix.changes.iter().any(Change::is_host_wide), refuses_more)
        });
        fixes
    }

    /// The changes that bear on the interface, and would change something.
    pub(crate) fn candidates(&self, interface: &'static Interface) -> Vec<Change> {
        let userns = Interface::builtin("userns");
        let kernel = self.sandbox.run.kernel.as_ref();
        let mut capabilities: BTreeSet<&'static str> =
            interface.ways.iter().flat_map(|way| &way.capabilities).map(String::as_str).collect();
        let needs_capability = !capabilities.is_empty() && interface != userns;
        if interface.device.is_some() {
            capabilities.extend(["CAP_MKNOD", "CAP_SYS_ADMIN"]);
        }
        capabilities.extend((!interface.files.is_empty()).then_some("CAP_SYS_ADMIN"));
        let held = |name| self.threads.iter().map(move |it| self.attempt(it, &[]).has(name));
        capabilities.retain(|name| held(name).any(|has| has.state != State::Closed));
        let needs_setuid = |has: Answer| has.state == State::Unknown || !has.detours.is_empty();
        let is_for_root = |it: &Threads| it.gates.iter().any(|gates| !gates.for_root.is_empty());
        let needs_setuid = capabilities.iter().copied().flat_map(held).any(needs_setuid)
            || interface.calls.is_empty() && self.threads.iter().any(is_for_root);
        let presence = kernel.and_then(|kernel| kernel.code.get(interface.name.as_str()));
        let module = interface.module.as_deref().filter(|_| presence == Some(&Presence::Loadable));

        let mut all = Vec::new();
        all.extend(interface.has_own_calls().then_some(Change::Refuse(interface)));
        all.extend(needs_capability.then_some(Change::Refuse(userns)));
        all.extend(needs_setuid.then_some(Change::NoNewPrivileges));
        all.extend((!capabilities.is_empty()).then(|| Change::Drop(Vec::from_iter(capabilities))));
        all.extend(interface.device.as_deref().map(Change::RemoveDevice));
        all.extend((!interface.files.is_empty()).then_some(Change::ProtectFiles(interface)));
        all.extend(interface.settings.iter().map(Change::Set));
        all.extend(userns.settings.iter().filter(|_| needs_capability).map(Change::Set));
        all.extend(module.map(Change::BlockModule));
        all
    }

    /// Whether the sandbox was seen to use what any of the changes takes away.
    pub(crate) fn uses_any(&self, changes: &[Change]) -> Option<bool> {
        any_use(changes.iter().map(|change| self.uses(change)))
    }

    /// Whether it was seen to use a call that gets around a rule for the interface. Closing the
    /// interface refuses those calls too.
    pub(crate) fn uses_a_way_around(&self, interface: &Interface) -> Option<bool> {
        let names = || interface.calls.iter().map(|call| call.name.as_str());
        let arch = self.sandbox.run.header.host.arch;
        let refuses_socketcall = names().any(|name| {
            name == SOCKETCALL || multiplexer(arch, name).is_some_and(|it| it.1.name == SOCKETCALL)
        });
        if refuses_socketcall && self.used.iter().any(|row| row.name == SOCKETCALL) {
            return Some(true);
        }
        match names().any(io_uring_can) {
            true => self.uses(&Change::Refuse(Interface::builtin("io_uring"))),
            false => Some(false),
        }
    }

    fn uses(&self, change: &Change) -> Option<bool> {
        let touches = |is_it: &dyn Fn(&Interface) -> bool| {
            let mut interfaces = Interface::all().iter().filter(|interface| is_it(interface));
            interfaces.any(|interface| self.verdict(interface).answer.state == State::Touched)
        };
        let mut granted = self.used.iter().filter(|row| row.outcome != Outcome::Error);
        let (is_seen, surface) = match change {
            Change::Refuse(interface) => {
                let is_call = |row: &&Row| interface.calls.iter().any(|call| call.matches(row));
                (granted.any(is_call) || touches(&|it| it == *interface), Surface::Syscall)
            }
            Change::Drop(names) => {
                let is_check =
                    |row: &&Row| row.surface == Surface::Capability && names.contains(&&*row.name);
                (granted.any(is_check), Surface::Capability)
            }
            // It binds the runtime too, which may need the interface to start the sandbox at all.
            Change::Set(setting) => {
                let set = || Interface::all().iter().filter(|it| it.settings.contains(setting));
                let mut all = self.sandbox.rows.iter().map(|&(row, _)| row);
                let is_use = |row: &Row| {
                    !matches!(row.outcome, Outcome::Error | Outcome::Refused | Outcome::Intercepted)
                        && set().any(|it| it.is_touched_by(row))
                };
                // After a late start, set-up was not seen, but the namespace that it made is still there.
                let in_userns = set().any(|it| it == Interface::builtin("userns"))
                    && self
                        .sandbox
                        .confinement
                        .iter()
                        .any(|it| it.privileges.namespaces.contains(&Namespace::User));
                (
                    in_userns || all.any(is_use) || touches(&|it| it.settings.contains(setting)),
                    Surface::Syscall,
                )
            }
            Change::RemoveDevice(kind) => {
                (touches(&|it| it.device.as_deref() == Some(kind)), Surface::Path)
            }
            // No row names a socket's path, or every device of a kind.
            Change::ProtectFiles(interface) if interface.rows.is_empty() => return None,
            Change::ProtectFiles(interface) => (touches(&|it| it == *interface), Surface::Path),
            // No row says that a program was setuid.
            Change::NoNewPrivileges => return None,
            // Had anything used it, it would be loaded.
            Change::BlockModule(_) => return Some(false),
            Change::NestingOff => return self.runs_nested_guest(),
        };
        // A late start is a gap too, but "not seen" claims no more than was watched.
        (is_seen || self.sandbox.run.observes(surface)).then_some(is_seen)
    }

    /// Whether the guest is root enough on the host to open closed gates again.
    pub(crate) fn can_undo_gates(&self) -> bool {
        let mut guests = self.threads.iter().filter(|threads| threads.is_guest);
        guests.any(|threads| self.attempt(threads, &[]).may_change_mounts().state == State::Open)
    }
}

/// `None` stands for a use that could not be seen.
fn any_use(uses: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let uses = Vec::from_iter(uses);
    match uses.contains(&Some(true)) {
        true => Some(true),
        false => Some(false).filter(|_| !uses.contains(&None)),
    }
}
