//! What in a sandbox's own set-up weakens it, whatever its guest does.

use std::collections::BTreeSet;

use crate::{
    footprint::Run,
    model::{Confinement, Gates, HostMount, Namespace, Role, SandboxId, Text, names},
};

/// Each of these, held in the host's user namespace, is enough to take over the host.
const OVER_THE_HOST: [&str; 3] = ["CAP_SYS_ADMIN", "CAP_SYS_MODULE", "CAP_SYS_RAWIO"];
/// Sharing one of the others shows the guest little, and is usual.
const ISOLATING: [Namespace; 4] =
    [Namespace::Pid, Namespace::Mount, Namespace::Net, Namespace::Ipc];

/// A weakness in how a sandbox was started. `Display` gives the reason in words.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::VariantNames,
)]
#[strum(serialize_all = "snake_case")]
pub enum Risk {
    /// The guest is as good as root on the host.
    Privileged {
        /// Those of its capabilities that make it so.
        capabilities: BTreeSet<Text>,
        /// Whether it can open a block device of the host.
        has_disk: bool,
    },
    /// It has a folder of the host that holds credentials, or that the host runs programs from.
    HostMount {
        /// The worst such folder.
        mount: HostMount,
        /// Whether the guest is the host's root, whom no file's mode keeps out.
        as_root: bool,
    },
    /// It can connect to a container engine.
    RuntimeSocket,
    /// It shares these namespaces with the host.
    HostNamespace(Vec<Namespace>),
    /// Some thread of the guest has no seccomp filter.
    NoSeccomp,
}

impl Risk {
    /// As JSON has it.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    /// Whether the guest could take over the host by it, with no bug in the kernel.
    pub fn gives_the_host(&self) -> bool {
        match self {
            Self::Privileged { .. } | Self::RuntimeSocket => true,
            Self::HostMount { mount, as_root } => mount.is_writable && *as_root,
            Self::HostNamespace(_) | Self::NoSeccomp => false,
        }
    }
}

impl Run {
    /// The risks that the run shows of one of its sandboxes, the worst first. Those of mounts, sockets
    /// and devices show only if it has the sandbox's [gates](Self::gates).
    pub fn risks(&self, id: SandboxId) -> Vec<Risk> {
        let Some(sandbox) = self.sandboxes.get(&id) else { return Vec::new() };
        let is_guest = |role: &Role| sandbox.traits(role).untrusted;
        let groups = || self.confinement_of(id).iter();
        let guests = || groups().filter(|group| is_guest(&group.role));
        let gates_of = |group: &Confinement| {
            let all = self.gates.get(&id).into_iter().flatten();
            Vec::from_iter(all.filter(|gates| gates.role.as_ref() == Some(&group.role)))
        };
        let has_own = |group: &Confinement, it| group.privileges.namespaces.contains(&it);

        let on_host = guests().filter(|group| !has_own(group, Namespace::User));
        let held = on_host.fold(0, |held, group| {
            let may_gain = |gates: &&Gates| {
                !group.privileges.no_new_privs && (gates.is_root || gates.has_setuid == Some(true))
            };
            let by_exec = gates_of(group).into_iter().filter(may_gain).map(|gates| gates.bounding);
            by_exec.fold(held | group.privileges.capabilities, |held, more| held | more)
        });
        let capabilities = BTreeSet::from_iter(
            names::capabilities_in(held).filter(|it| OVER_THE_HOST.contains(&&**it)),
        );
        let any_gates = |test: fn(&Gates) -> bool| guests().flat_map(gates_of).any(test);
        let has_disk = any_gates(|gates| {
            let block = gates.devices.get("block");
            block.is_some_and(|it| (it.node, it.allowed) == (Some(true), Some(true)))
        });
        let has_socket = any_gates(|gates| gates.files.get("runtime_socket") == Some(&true));

        // A gofer or a VMM in a container passes its mounts on to the guest.
        let passes_on = |group: &Confinement| {
            sandbox.traits(&group.role).serves_guest && has_own(group, Namespace::Mount)
        };
        let mounts = groups().filter(|it| is_guest(&it.role) || passes_on(it)).flat_map(|group| {
            // One that still has the host's own root has not been given a view for the guest.
            let is_guests_view = |gates: &&Gates| {
                is_guest(&group.role)
                    || !gates.host_mounts.iter().any(|it| it.folder == "/" && it.at == "/")
            };
            let views = gates_of(group).into_iter().filter(is_guests_view);
            let mounts = views.flat_map(|gates| &gates.host_mounts);
            mounts
                .map(|it| Risk::HostMount { mount: it.clone(), as_root: group.privileges.uid == 0 })
        });
        let shared = ISOLATING.into_iter().filter(|&it| guests().any(|group| !has_own(group, it)));
        let shared = Vec::from_iter(shared);

        let risks = [
            (has_disk || !capabilities.is_empty())
                .then_some(Risk::Privileged { capabilities, has_disk }),
            mounts.min_by_key(|risk| (!risk.gives_the_host(), risk.clone())),
            has_socket.then_some(Risk::RuntimeSocket),
            (!shared.is_empty()).then_some(Risk::HostNamespace(shared)),
            guests().any(|group| group.stack.is_none()).then_some(Risk::NoSeccomp),
        ];
        let mut risks = Vec::from_iter(risks.into_iter().flatten());
        risks.sort_by_key(|risk| !risk.gives_the_host());
        risks
    }
}
