//! The host's end of the memory that it shares with the kernel programs.

use std::{ops::Deref, sync::atomic::Ordering::SeqCst};

use anyhow::Result;
use observatory_common::kernel::{
    Budget, Discovery, Interned, ObjectSpec, Resource, SandboxState, Shared, SlotStatus,
    StringEntry,
};
use observatory_core::{
    analysis::exposure::Interface,
    model::{
        Abi, Mode, SandboxId,
        names::{Detail, Pointee, Signature},
    },
};

use super::{memory::Mapping, programs::Programs};
use crate::{arch::ABIS, rules::Rules};

/// Where the kernel programs keep a sandbox's state.
pub(crate) fn slot(id: SandboxId) -> u16 {
    Shared::slot_of(id.0)
}

fn object_spec(abi: Abi, syscall: &str) -> ObjectSpec {
    /// These take two paths, and act on the second.
    const ON_THE_LAST: [&str; 6] =
        ["link", "linkat", "symlink", "symlinkat", "mount", "move_mount"];
    /// Their strings are names, and no paths.
    const NAMING: [&str; 5] = ["add_key", "request_key", "memfd_create", "fsopen", "delete_module"];

    let pointees =
        Vec::from_iter(Signature::of(abi, syscall).into_iter().flat_map(Signature::pointees));
    let first = |kind| pointees.iter().find(|it| it.1 == kind).map(|it| it.0);
    let paths = if pointees.is_empty() { &[] } else { Signature::path_arguments(syscall) };
    let path = if ON_THE_LAST.contains(&syscall) { paths.last() } else { paths.first() }.copied();
    let address = first(Pointee::SocketAddress);
    let descriptor = match path {
        Some(at) => at.checked_sub(1).filter(|&it| {
            pointees.contains(&(it, Pointee::File)) && syscall != "inotify_add_watch"
        }),
        None => first(Pointee::File).filter(|_| address.is_none()),
    };
    let position = |at: Option<usize>| at.and_then(|at| u8::try_from(at + 1).ok()).unwrap_or(0);
    ObjectSpec {
        string: position(path),
        address: position(address),
        descriptor: position(descriptor),
        is_path: (path.is_some() && !NAMING.contains(&syscall)).into(),
    }
}

pub(crate) struct SharedMemory {
    shared: Mapping<Shared>,
    strings: Mapping<StringEntry>,
}

impl Deref for SharedMemory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.shared[0]
    }
}

impl SharedMemory {
    /// Fills in the tables. No program may be attached yet.
    pub(crate) fn new(programs: &Programs, rules: &Rules, mode: Mode) -> Result<Self> {
        let mut mapping: Mapping<Shared> = programs.mapping("SHARED")?;
        // SAFETY: no program is attached, and the map is mapped only here.
        let shared = &mut unsafe { mapping.as_mut_slice() }[0];
        shared.rules[..rules.table().len()].copy_from_slice(rules.table());
        let risky =
            (mode == Mode::WithoutSyscalls).then(Interface::risky_syscalls).unwrap_or_default();
        for &(code, abi) in ABIS {
            for (number, name) in abi.syscalls() {
                shared.denials.objects[code.table_index(number)] = object_spec(abi, name);
                shared.may_be_risky[code.table_index(number)] = risky.contains(name).into();
                if let Some(detail) = Detail::on(abi, name) {
                    shared.details[code.table_index(number)] = detail.spec();
                }
            }
        }
        shared.sandbox(slot(SandboxId::OUTSIDE)).status.store(SlotStatus::OPEN.0, SeqCst);
        Ok(Self { shared: mapping, strings: programs.mapping("STRINGS")? })
    }

    /// The sandbox that has this slot, or had it last.
    pub(crate) fn sandbox_in(&self, slot: u16) -> SandboxId {
        SandboxId(self.sandbox(slot).id.load(SeqCst))
    }

    pub(crate) fn follows_whole_host(&self) -> bool {
        Discovery(self.discovery.load(SeqCst)).has_programs()
    }

    /// The sandbox that this one is inside.
    pub(crate) fn parent(&self, id: SandboxId) -> Option<SandboxId> {
        let slot = Shared::slot_of(self.state(id).parent.load(SeqCst));
        (slot != 0).then(|| self.sandbox_in(slot))
    }

    pub(crate) fn state(&self, id: SandboxId) -> &SandboxState {
        self.sandbox(slot(id))
    }

    /// The sandboxes that have a slot now. The tasks outside any come first, and the rest are
    /// looked for only after that, so a task that opens a sandbox meanwhile is not missed.
    pub(crate) fn sandboxes(&self) -> impl Iterator<Item = (SandboxId, &SandboxState)> {
        let ever_used = || self.last_sandbox.load(SeqCst) as usize;
        let slots = self.sandboxes.iter().enumerate().take_while(move |(at, _)| *at <= ever_used());
        slots
            .filter(|(_, state)| matches!(state.status(), SlotStatus::OPEN | SlotStatus::CLOSED))
            .map(|(_, state)| (SandboxId(state.id.load(SeqCst)), state))
    }

    /// Gives an ended sandbox's slot back. No program may still be using it.
    pub(crate) fn free(&self, id: SandboxId) {
        let state = self.state(id);
        if let outermost @ 1.. = state.outermost.swap(0, SeqCst) {
            self.sandbox(Shared::slot_of(outermost)).nested.fetch_sub(1, SeqCst);
        }
        let words = [
            &state.epoch,
            &state.anchor,
            &state.host_sets_epoch,
            &state.kept_open,
            &state.parent,
            &state.takes_runtimes,
        ];
        state.container.store(0, SeqCst);
        state.awaits_delete.store(0, SeqCst);
        let counters = [&state.joined, &state.left, &state.new_refusals, &state.refuses_nesting];
        for word in words.into_iter().chain(counters).chain(&state.losses) {
            word.store(0, SeqCst);
        }
        state.status.store(SlotStatus::FREE.0, SeqCst);
    }

    /// A report has left this ring, so its sender may send as much again.
    pub(crate) fn has_read(&self, slot: u16, ring: Resource, report: &[u8]) {
        self.budget(slot, ring).give_back(report.len().try_into().expect("reports are small"));
    }

    /// What the sandbox in each slot holds of a resource now.
    pub(crate) fn held(&self, resource: Resource) -> Held<'_> {
        let last = self.last_sandbox.load(SeqCst);
        let slots = (0..=last).take(Shared::SANDBOX_SLOTS).map(Shared::slot_of);
        let budgets = slots.map(|slot| self.budget(slot, resource));
        Held(budgets.map(|it| (it, it.held())).filter(|&(_, amount)| amount > 0).collect())
    }

    /// `None` if the string has made room for another, which only a reader that lags can find.
    pub(crate) fn string(&self, id: u64) -> Option<Interned> {
        self.strings[usize::try_from(id).ok()? % self.strings.len()].read(id)
    }
}

/// The amounts that sandboxes held of one resource at some moment.
pub(crate) struct Held<'a>(Vec<(Budget<'a>, u32)>);

impl Held<'_> {
    pub(crate) fn give_back(self) {
        self.0.into_iter().for_each(|(budget, amount)| budget.give_back(amount));
    }
}
