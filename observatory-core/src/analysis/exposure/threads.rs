//! Takes threads with one filter and one set of privileges through each gate of an interface.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    answer::{Answer, Detour, State},
    change::Change,
    filter::Filter,
    interface::{APPARMOR_LIMITS_USERNS, Bound, Interface, Scope, Way},
    reason::Reason,
};
use crate::{
    analysis::{call::Call, seccomp::io_uring_can},
    model::{
        Gates, Header, Host, Kernel, Namespace, Presence, Privileges, Role, Ruleset, Text, names,
    },
};

pub(super) enum Seccomp {
    None,
    Lost,
    Known(Arc<Filter>),
}

pub(super) struct Threads<'a> {
    pub role: &'a Role,
    pub names: &'a BTreeSet<Text>,
    /// Whether they run the sandbox's own code, and do not only serve it.
    pub is_guest: bool,
    pub seccomp: Seccomp,
    pub privileges: &'a Privileges,
    pub gates: Vec<&'a Gates>,
}

/// The threads on their host, as they would be after some changes.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub threads: &'a Threads<'a>,
    pub header: &'a Header,
    pub kernel: Option<&'a Kernel>,
    pub changes: &'a [Change],
}

/// Once raised to their highest value, these stay there until the host restarts.
const ONE_WAY: [&str; 2] = ["kernel.modules_disabled", "kernel.yama.ptrace_scope"];

fn calls<const N: usize>(words: [&str; N]) -> [Call; N] {
    words.map(|call| call.to_owned().into())
}

impl Attempt<'_> {
    pub(super) fn reach(&self, interface: &'static Interface) -> Answer {
        let by_call = (!interface.calls.is_empty()).then(|| {
            let ways = interface.ways.iter().map(|way| self.way(way));
            let ways = (!interface.ways.is_empty()).then(|| Answer::any(ways));
            let held =
                interface.held.iter().filter(|_| interface.shared).map(|kind| self.holds(kind));
            let call = Answer::any(held.chain([self.may_call(&interface.calls)]));
            let limit = (interface.name == "userns").then(|| self.has_user_namespaces_left());
            Answer::all([call].into_iter().chain(ways).chain(limit))
        });
        let by_device = interface.device.as_deref().map(|kind| self.device(kind));
        let held = interface.held.iter().filter(|_| !interface.shared);
        let by_descriptor = Some(Answer::any(held.map(|kind| self.holds(kind))));
        let by_file = (!interface.files.is_empty()).then(|| self.files(interface));
        let way_in =
            Answer::any([by_call, by_device, by_descriptor, by_file].into_iter().flatten());
        match self.code(interface) {
            absent if absent.state == State::Closed => absent,
            code => Answer::all([way_in, code]),
        }
    }

    /// Adds to an open answer the policies that are not evaluated, and that may still close it.
    pub(super) fn with_caveats(&self, interface: &Interface, mut answer: Answer) -> Answer {
        if answer.state != State::Open {
            return answer;
        }
        let is_limited = |it: &Kernel| it.sysctls.get(APPARMOR_LIMITS_USERNS) == Some(&Some(1));
        let needs_userns =
            interface.name == "userns" || answer.detours.contains(&Detour::UserNamespace);
        if needs_userns && self.kernel.is_some_and(is_limited) {
            answer.reasons.push(Reason::AppArmorLimitsUserNamespaces);
        }
        let label = self.threads.privileges.confining_label();
        answer.reasons.extend(label.cloned().map(Reason::PolicyMayClose));
        let is_landlocks = interface.name == "mount" || interface.calls.is_empty();
        answer.reasons.extend(
            (self.threads.privileges.landlock && is_landlocks)
                .then(|| Reason::PolicyMayClose("of Landlock".into())),
        );
        answer
    }

    /// For a closed gate that is only a file of /proc or of a cgroup, which a guest can mount for itself.
    fn unless_undone(&self, reason: Reason) -> Answer {
        match self.threads.is_guest && self.may_change_mounts().state == State::Open {
            true => Answer::all([reason, Reason::CanUndo].map(Answer::unknown)),
            false => Answer::closed(reason),
        }
    }

    fn has_user_namespaces_left(&self) -> Answer {
        let gates = &self.threads.gates;
        match !gates.is_empty() && gates.iter().all(|it| it.lacks_user_namespaces) {
            true => Answer::closed(Reason::UserNamespacesUsedUp),
            false => Answer::open(None),
        }
    }

    /// For a node or a file whose mode lets only root in.
    fn as_root(&self, gates: &Gates, what: &str) -> Answer {
        match gates.has_setuid {
            _ if !gates.for_root.contains(what) || !self.may_gain_privileges() => {
                Answer::closed(None)
            }
            Some(true) => Answer::open(Reason::SetuidOpens).by(Detour::Setuid),
            Some(false) => Answer::closed(None),
            None => Answer::unknown(Reason::SetuidUnread),
        }
    }

    fn may_gain_privileges(&self) -> bool {
        !self.threads.privileges.no_new_privs && !self.changes.contains(&Change::NoNewPrivileges)
    }

    /// Whether they can mount a file system that no user namespace may.
    pub(crate) fn may_mount_anything(&self) -> Answer {
        let capability = self.capable(&["CAP_SYS_ADMIN"], Scope::Host);
        Answer::all([self.may_call(&calls(["mount", "fsopen"])), capability])
    }

    /// Whether they can take away a mount that protects a file, or make it writable.
    pub(super) fn may_change_mounts(&self) -> Answer {
        if self.threads.privileges.rulesets.iter().any(|it| it.writes.is_some()) {
            return Answer::closed(Reason::LandlockDenies);
        }
        let capability = self.capable(&["CAP_SYS_ADMIN"], Scope::Host);
        Answer::all([self.may_call(&Interface::builtin("mount").calls), capability])
    }

    fn code(&self, interface: &'static Interface) -> Answer {
        if !interface.exists_on(self.header.host.arch) {
            return Answer::closed(Reason::NotBuilt);
        }
        if interface.functions.is_empty() {
            return Answer::open(None);
        }
        let module = interface.module.as_deref().unwrap_or_default();
        let is_blocked = self.changes.iter().any(|change| match change {
            Change::BlockModule(name) => *name == module,
            Change::Set(setting) => setting.name == "kernel.modules_disabled",
            _ => false,
        });
        match self.kernel.and_then(|kernel| kernel.code.get(interface.name.as_str())) {
            None => Answer::unknown(Reason::KernelNotRecorded),
            Some(Presence::Present) => Answer::open(None),
            Some(Presence::Loadable) if !is_blocked => {
                Answer::open(Reason::ModuleLoadable(module)).by(Detour::Module)
            }
            Some(Presence::Loadable | Presence::Blocked) => {
                Answer::closed(Reason::ModuleBlocked(module))
            }
            Some(Presence::Absent) => Answer::closed(Reason::NotBuilt),
        }
    }

    fn may_call(&self, calls: &[Call]) -> Answer {
        match Answer::any(calls.iter().map(|call| self.passes(call))) {
            refused if refused.state == State::Closed => {
                Answer::closed(Reason::Refused(calls.to_vec()))
            }
            other => other,
        }
    }

    fn passes(&self, call: &Call) -> Answer {
        let is_refused =
            |change: &Change| matches!(change, Change::Refuse(it) if it.calls.contains(call));
        // An operator writes the guest's profile. A sentry or a VMM brings its own.
        if self.threads.is_guest && self.changes.iter().any(is_refused) {
            return Answer::closed(None);
        }
        let direct = match &self.threads.seccomp {
            Seccomp::None => return Answer::open(Reason::NoFilter),
            Seccomp::Lost => return Answer::unknown(Reason::FilterLost),
            Seccomp::Known(filter) => {
                filter.passes(call, self.kernel.map_or(&BTreeSet::new(), |it| &it.missing_abis))
            }
        };
        if call.name == "socketpair" {
            return direct.by(Detour::Socketpair);
        }
        if direct.state == State::Open || !io_uring_can(&call.name) {
            return direct;
        }
        let ring = self.reach(Interface::builtin("io_uring"));
        let ring = ring.if_open(Reason::ByIoUring(call.clone()));
        Answer::any([direct, ring.by(Detour::IoUring)])
    }

    fn way(&self, way: &'static Way) -> Answer {
        let version = Host::kernel_version(&self.header.host.kernel);
        if version.zip(way.since).is_some_and(|(version, since)| version < since) {
            return Answer::closed(None);
        }
        let distribution = (!way.except_on.is_empty()).then(|| match self.kernel {
            None => Answer::unknown(Reason::KernelNotRecorded),
            Some(kernel) if way.except_on.iter().any(|it| kernel.version.contains(it)) => {
                Answer::closed(None)
            }
            Some(_) => Answer::open(None),
        });
        let capability =
            (!way.capabilities.is_empty()).then(|| self.capable(&way.capabilities, way.scope));
        let sysctls = way.sysctls.iter().map(|bound| self.sysctl(bound));
        let limit = way.only_for.as_deref().map(Reason::OnlyFor);
        let limit = limit.map(|reason| Answer::open(reason).by(Detour::Descriptor));
        let mounted = way.mounted.as_ref().map(|kind| {
            match self.threads.gates.iter().any(|gates| gates.file_systems.contains(kind.as_str()))
            {
                true => Answer::open(Reason::Mounted(kind.clone())).by(Detour::Descriptor),
                false => Answer::closed(None),
            }
        });
        Answer::all(sysctls.chain(capability).chain(distribution).chain(limit).chain(mounted))
    }

    fn sysctl(&self, Bound { name, range }: &Bound) -> Answer {
        let changed = self.changes.iter().find_map(|change| match change {
            Change::Set(setting) if setting.name == *name => Some(setting.value),
            _ => None,
        });
        match self.kernel.and_then(|kernel| kernel.sysctls.get(name.as_str())) {
            None => Answer::unknown(Reason::KernelNotRecorded),
            Some(None) => Answer::open(None),
            Some(Some(now)) => match changed.unwrap_or(*now) {
                value if range.contains(&value) => Answer::open(None),
                value if ONE_WAY.contains(&&**name) => {
                    Answer::closed(Reason::Sysctl { name: name.clone(), value })
                }
                value => self.unless_undone(Reason::Sysctl { name: name.clone(), value }),
            },
        }
    }

    /// Whether they have the capability in their own user namespace, or can get it by an exec.
    pub(super) fn has(&self, capability: &'static str) -> Answer {
        let Threads { privileges, gates, .. } = self.threads;
        let bit = names::capabilities().position(|name| name == capability);
        let is_dropped =
            |it: &Change| matches!(it, Change::Drop(names) if names.contains(&capability));
        let is_in = |set: u64| {
            bit.is_some_and(|bit| set >> bit & 1 == 1) && !self.changes.iter().any(is_dropped)
        };
        if is_in(privileges.capabilities) {
            return Answer::open(Reason::Has(capability));
        }
        let may_gain = self.may_gain_privileges();
        let by_exec = gates.iter().filter(|gates| may_gain && is_in(gates.bounding));
        Answer::any(by_exec.map(|gates| match gates.has_setuid {
            _ if gates.is_root => Answer::open(Reason::Has(capability)),
            Some(true) => Answer::open(Reason::SetuidGrants(capability)).by(Detour::Setuid),
            Some(false) => Answer::closed(None),
            None => Answer::unknown(Reason::SetuidUnread),
        }))
    }

    fn capable(&self, capabilities: &'static [impl AsRef<str>], scope: Scope) -> Answer {
        let names = || capabilities.iter().map(AsRef::as_ref);
        let namespaces = &self.threads.privileges.namespaces;
        let on_host = !namespaces.contains(&Namespace::User);
        let held =
            names().map(|name| (name, self.has(name))).filter(|it| it.1.state != State::Closed);
        let own = match (held.min_by_key(|(_, it)| (it.state, it.detours.len())), scope) {
            (None, _) => Answer::closed(Reason::Lacks(names().collect())),
            (Some((name, _)), Scope::Host) if !on_host => {
                Answer::closed(Reason::HasOnlyInOwnNamespace(name))
            }
            (Some((name, has)), Scope::Network)
                if !on_host && !namespaces.contains(&Namespace::Net) =>
            {
                let may_unshare = self.capable(&["CAP_SYS_ADMIN"], Scope::User);
                match Answer::all([may_unshare, self.may_unshare("CLONE_NEWNET")]) {
                    no if no.state == State::Closed => {
                        Answer::closed(Reason::HasOnlyOverOwnNetwork(name))
                    }
                    other => Answer::all([other.quiet_if_open(), has]).by(Detour::UserNamespace),
                }
            }
            (Some((_, has)), _) if has.state == State::Open && has.detours.is_empty() => {
                return has;
            }
            (Some((_, has)), _) => has,
        };
        let owned = match scope {
            Scope::Host => return own,
            Scope::User => None,
            Scope::Network => Some(self.may_unshare("CLONE_NEWNET")),
            Scope::Mount => Some(self.may_unshare("CLONE_NEWNS")),
        };
        let nested = [self.reach(Interface::builtin("userns"))].into_iter().chain(owned);
        let nested = match Answer::all(nested) {
            no if no.state == State::Closed => Answer::closed(Reason::NoUserNamespace),
            other => other.if_open(Reason::UserNamespaceGrants(names().next().unwrap_or_default())),
        };
        Answer::any([own, nested.by(Detour::UserNamespace)])
    }

    fn may_unshare(&self, flag: &str) -> Answer {
        let with_flag = |name: &str| Call::new(name, [flag]);
        self.may_call(&["unshare", "clone", "clone3"].map(with_flag))
    }

    /// The most open answer from any of the [`Gates`] that were recorded for this role.
    fn around(&self, judge: impl Fn(&Gates) -> Answer) -> Answer {
        match &self.threads.gates[..] {
            [] => Answer::unknown(Reason::GatesNotRecorded),
            all => Answer::any(all.iter().map(|gates| judge(gates))),
        }
    }

    fn holds(&self, kind: &str) -> Answer {
        match self.threads.gates.iter().any(|gates| gates.held.contains(kind)) {
            true => Answer::open(Reason::HoldsDescriptor).by(Detour::Descriptor),
            false => Answer::closed(None),
        }
    }

    fn device(&self, kind: &'static str) -> Answer {
        if self.changes.contains(&Change::RemoveDevice(kind)) {
            return self.unless_undone(Reason::DeviceCgroupDenies);
        }
        let opened = self.around(|gates| {
            let Some(access) = gates.devices.get(kind) else {
                return Answer::unknown(Reason::GatesNotRecorded);
            };
            let node = match access.node {
                Some(true) if self.landlock_hides_devices() => {
                    Answer::closed(Reason::LandlockDenies)
                }
                Some(true) => Answer::open(Reason::CanOpen(kind)),
                Some(false) => {
                    Answer::any([Answer::closed(Reason::NoNode(kind)), self.as_root(gates, kind)])
                }
                None => Answer::unknown(Reason::DevUnread),
            };
            let mknod = self.may_call(&calls(["mknod", "mknodat"]));
            let mknod = Answer::all([mknod, self.capable(&["CAP_MKNOD"], Scope::Host)]);
            let mknod = mknod.if_open(Reason::CanMakeNode(kind));
            let mount = self.may_mount_anything().if_open(Reason::CanMountDev);
            let made = Answer::any([mknod.by(Detour::Mknod), mount.by(Detour::Mount)]);
            let cgroup = match access.allowed {
                Some(true) => Answer::open(None),
                Some(false) => self.unless_undone(Reason::DeviceCgroupDenies),
                None => Answer::unknown(Reason::DeviceCgroupUnread),
            };
            match Answer::all([Answer::any([node.clone(), made.quiet_if_closed()]), cgroup]) {
                no if no.state == State::Closed => Answer::all([node, no]),
                other => other,
            }
        });
        Answer::any([Answer::all([opened, self.may_open()]), self.holds(kind)])
    }

    /// The host's own nodes are all in /dev. A sandbox with mounts of its own may have some elsewhere.
    fn landlock_hides_devices(&self) -> bool {
        const HARMLESS: [&str; 9] =
            ["null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm"];
        let may_hold_one = |path: &Text| match path.strip_prefix("/dev/") {
            Some(rest) => !HARMLESS.contains(&rest.split('/').next().unwrap_or_default()),
            None => matches!(path.as_str(), "/" | "/dev"),
        };
        let hides = |it: &Ruleset| {
            [&it.reads, &it.writes]
                .iter()
                .all(|list| list.as_ref().is_some_and(|all| !all.iter().any(may_hold_one)))
        };
        let Privileges { namespaces, rulesets, .. } = self.threads.privileges;
        !namespaces.contains(&Namespace::Mount) && rulesets.iter().any(hides)
    }

    fn may_open(&self) -> Answer {
        self.may_call(&calls(["openat", "open", "openat2", "creat"])).quiet_if_open()
    }

    fn files(&self, interface: &'static Interface) -> Answer {
        let is_protected = self.changes.contains(&Change::ProtectFiles(interface));
        let Privileges { namespaces, rulesets, .. } = self.threads.privileges;
        // Landlock has no say over connecting to a socket.
        let is_outside_landlock = interface.is_in_proc()
            && !namespaces.contains(&Namespace::Mount)
            && rulesets
                .iter()
                .any(|it| !interface.files.iter().any(|file| Ruleset::allows(&it.writes, file)));
        let written = self.around(|gates| match gates.files.get(interface.name.as_str()) {
            None => Answer::unknown(Reason::GatesNotRecorded),
            Some(true) if is_outside_landlock => Answer::closed(Reason::LandlockDenies),
            Some(true) if !is_protected => Answer::open(Reason::CanWrite(interface)),
            Some(false) if !is_protected => Answer::any([
                self.unless_undone(Reason::CannotWrite(interface)),
                self.as_root(gates, &interface.name),
            ]),
            Some(_) => self.unless_undone(Reason::CannotWrite(interface)),
        });
        if !interface.is_in_proc() {
            return Answer::all([
                written,
                self.may_call(&calls(["socket AF_UNIX"])).quiet_if_open(),
            ]);
        }
        let mount = self.may_change_mounts().if_open(Reason::CanChangeMounts);
        let any_way = Answer::any([written, mount.by(Detour::Mount).quiet_if_closed()]);
        Answer::all([any_way, self.may_open()])
    }
}
