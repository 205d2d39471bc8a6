//! Which events to stream, and how the kernel programs are told.

use std::{collections::BTreeSet, sync::atomic::Ordering::SeqCst};

use observatory_common::kernel::{
    Event, Key, Name, OutcomeCode, ReadPlan, RoleId, SurfaceCode, TraceKind,
};
use observatory_core::model::{
    Outcome, Role, Row, Surface, Text,
    names::{Pointee, Signature},
};

use crate::{
    arch::ABIS,
    collect::{Handle, decode},
};

/// Numbers from this one up share an entry in the kernel's table.
const LAST_ENTRY: u32 = 1023;

/// Which events to stream. An empty set means any.
#[derive(Clone, Debug, Default)]
pub struct TraceFilter {
    /// Surfaces, each with the names wanted on it. Unlike the rest, this must not be empty. Kernel
    /// functions have to be named.
    pub surfaces: Vec<(Surface, BTreeSet<Text>)>,
    pub roles: BTreeSet<Role>,
    pub outcomes: BTreeSet<Outcome>,
    pub detail: Option<Text>,
    pub with_stacks: bool,
    pub with_user_stacks: bool,
}

impl TraceFilter {
    /// The events that count towards rows like this one, with their stacks.
    pub fn like(row: &Row) -> Self {
        Self {
            surfaces: vec![(row.surface, BTreeSet::from([row.name.clone()]))],
            roles: BTreeSet::from([row.role.clone()]),
            outcomes: BTreeSet::new(),
            // A kernel function's detail is only its subsystem.
            detail: row.detail.clone().filter(|_| row.surface != Surface::Kfunc),
            // A syscall's kernel stack is always the same few frames of our own tracepoint.
            with_stacks: row.surface != Surface::Syscall,
            with_user_stacks: true,
        }
    }

    /// A `name` of `None` is one that only the host can tell.
    fn wants(&self, surface: Surface, name: Option<&str>) -> bool {
        let is_named = |names: &BTreeSet<Text>| {
            names.is_empty() || name.is_none_or(|name| names.contains(name))
        };
        self.surfaces.iter().any(|(wanted, names)| *wanted == surface && is_named(names))
    }

    pub(super) fn admits(&self, row: &Row) -> bool {
        self.wants(row.surface, Some(&row.name))
            && (self.detail.is_none() || self.detail == row.detail)
    }

    /// An event's number is an index into these.
    pub(super) fn kernel_functions(&self) -> impl Iterator<Item = &Text> {
        self.surfaces
            .iter()
            .filter(|(surface, _)| *surface == Surface::Kfunc)
            .flat_map(|(_, names)| names)
    }

    /// Writes the filter into the kernel's table.
    pub(super) fn install(&self, handle: &Handle) {
        let table = &handle.shared.trace;
        for number in 0..=LAST_ENTRY {
            let is_shared = number == LAST_ENTRY;
            for &(code, abi) in ABIS {
                let (call, name) = (Event::syscall(code, number), abi.syscall(number));
                let is_wanted = self.wants(Surface::Syscall, (!is_shared).then_some(&name));
                table.event(call).store(is_wanted.into(), SeqCst);
                table
                    .plan(call)
                    .store(Signature::of(abi, &name).map(plan).unwrap_or_default().0, SeqCst);
            }
            for (code, surface, is_named_by_number) in [
                (SurfaceCode::LSM, Surface::Lsm, true),
                (SurfaceCode::CAPABILITY, Surface::Capability, true),
                (SurfaceCode::IO_URING, Surface::IoUring, true),
                (SurfaceCode::KVM_EXIT, Surface::KvmExit, false),
                (SurfaceCode::PATH, Surface::Path, false),
                (SurfaceCode::NETLINK, Surface::Netlink, false),
                (SurfaceCode::KVM_REQUEST, Surface::KvmRequest, false),
                (SurfaceCode::IOCTL_TARGET, Surface::IoctlTarget, false),
                (SurfaceCode::FUNCTION, Surface::Kfunc, false),
            ] {
                let key = Key { event: Event::new(code, number), ..Key::NONE };
                let named =
                    is_named_by_number.then(|| handle.decoder.events.name(&key, &handle.shared));
                let name = named.flatten().map(|(_, name, _)| name);
                table.event(key.event).store(self.wants(surface, name.as_deref()).into(), SeqCst);
            }
        }
        table
            .all_roles()
            .iter()
            .for_each(|entry| entry.store(self.roles.is_empty().into(), SeqCst));
        for role in &self.roles {
            let has_name =
                |&id: &RoleId| handle.rules.describe(id).is_some_and(|(_, known)| known == role);
            let of_rules = (1..RoleId::ANY_PROGRAM.0).map(RoleId).filter(has_name);
            for id in of_rules.chain([handle.decoder.program_role(Name::new(role.as_bytes()))]) {
                table.role(id).store(1, SeqCst);
            }
        }
        let is_wanted = |&code: &u8| {
            self.outcomes.is_empty()
                || self.outcomes.contains(&decode::outcome(OutcomeCode(code)).0)
        };
        table
            .outcomes
            .store((0..16).filter(is_wanted).fold(0, |bits, code| bits | 1 << code), SeqCst);
        table.with_stacks.store(self.with_stacks.into(), SeqCst);
        table.with_user_stacks.store(self.with_user_stacks.into(), SeqCst);
    }
}

fn plan(signature: &Signature) -> ReadPlan {
    let mut plan = ReadPlan::default();
    for (position, pointee) in signature.pointees() {
        let kind = match pointee {
            Pointee::String => TraceKind::STRING,
            Pointee::Strings => TraceKind::STRINGS,
            Pointee::SocketAddress => TraceKind::SOCKET_ADDRESS,
            Pointee::File => TraceKind::FILE,
        };
        plan = plan.reading(position.try_into().expect("a call has six arguments"), kind);
    }
    if signature.returns_descriptor {
        plan = plan.reading(ReadPlan::RESULT, TraceKind::FILE);
    }
    if signature.destroys_arguments() { plan.at_entry() } else { plan }
}
