//! The host's end of the memory that it shares with the kernel programs.

use std::{ops::Deref, sync::atomic::Ordering::SeqCst};

use anyhow::Result;
use observatory_common::kernel::{
    AbiCode, Interned, SandboxState, Shared, SlotStatus, StringEntry, surface::StringLimit,
};
use observatory_core::model::{Abi, SandboxId, names};

use super::load::{memory::Mapping, programs::Programs};
use crate::rules::Rules;

pub const ABIS: [(AbiCode, Abi); 3] =
    [(AbiCode::X86_64, Abi::X86_64), (AbiCode::I386, Abi::I386), (AbiCode::X32, Abi::X32)];

/// Where the kernel programs keep a sandbox's state.
pub fn slot(id: SandboxId) -> u16 {
    Shared::slot_of(id.0)
}

pub struct SharedMemory {
    shared: Mapping<Shared>,
    strings: Mapping<StringEntry>,
    string_limit: StringLimit,
}

impl Deref for SharedMemory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping lives as long as `self`, and since `new` only its atomics change.
        unsafe { &*self.shared.as_ptr() }
    }
}

impl SharedMemory {
    /// Fills in the tables. No program may be attached yet.
    pub fn new(programs: &Programs, rules: &Rules) -> Result<Self> {
        let mapping: Mapping<Shared> = programs.mapping("SHARED", 1)?;
        // SAFETY: the mapping is ours alone until a program is attached, and zeros are a valid value.
        let shared = unsafe { &mut *mapping.as_ptr() };
        shared.rules[..rules.table().len()].copy_from_slice(rules.table());
        for (code, abi) in ABIS {
            for (number, name) in names::syscalls(abi) {
                if let Some(detail) = names::detail::on(abi, name) {
                    shared.details[Shared::detail_index(code, number)] = detail.spec();
                }
            }
        }
        shared.sandbox(slot(SandboxId::OUTSIDE)).status.store(SlotStatus::OPEN.0, SeqCst);
        let string_limit = StringLimit(programs.limits.strings);
        let strings = programs.mapping("STRINGS", string_limit.entries())?;
        let memory = Self { shared: mapping, strings, string_limit };
        memory.allow_strings_after(0);
        Ok(memory)
    }

    /// The sandbox that has this slot, or had it last.
    pub fn sandbox_in(&self, slot: u16) -> SandboxId {
        SandboxId(self.sandbox(slot).id.load(SeqCst))
    }

    pub fn state(&self, id: SandboxId) -> &SandboxState {
        self.sandbox(slot(id))
    }

    /// The sandboxes that have a slot now. The tasks outside any come first, and the rest are
    /// looked for only after that, so a task that opens a sandbox meanwhile is not missed.
    pub fn sandboxes(&self) -> impl Iterator<Item = (SandboxId, &SandboxState)> {
        let ever_used = || self.last_sandbox.load(SeqCst) as usize;
        let slots = self.sandboxes.iter().enumerate().take_while(move |(at, _)| *at <= ever_used());
        slots
            .filter(|(_, state)| matches!(state.status(), SlotStatus::OPEN | SlotStatus::CLOSED))
            .map(|(_, state)| (SandboxId(state.id.load(SeqCst)), state))
    }

    /// Gives an ended sandbox's slot back. No program may still be using it.
    pub fn free(&self, id: SandboxId) {
        let state = self.state(id);
        let words = [&state.epoch, &state.anchor, &state.host_sets_epoch, &state.kept_open];
        state.container.store(0, SeqCst);
        state.awaits_delete.store(0, SeqCst);
        let counters = [&state.joined, &state.left, &state.new_strings, &state.new_refusals];
        for word in
            words.into_iter().chain(counters).chain(&state.spilled_keys).chain(&state.losses)
        {
            word.store(0, SeqCst);
        }
        state.status.store(SlotStatus::FREE.0, SeqCst);
    }

    /// Call it once every key that was counted before the string with this id has been decoded.
    pub fn allow_strings_after(&self, id: u64) {
        self.last_string_allowed.store(id + u64::from(self.string_limit.per_tick()), SeqCst);
    }

    /// `None` if the string has made room for another, which only a reader that lags can find.
    pub fn string(&self, id: u64) -> Option<Interned> {
        let index = usize::try_from(id % u64::from(self.string_limit.entries())).ok()?;
        // SAFETY: the index is inside the mapping, and any bits are a valid entry. A writer changes
        // the id first, so reading the id last shows whether the text was still whole.
        let (text, now) = unsafe {
            let entry = self.strings.as_ptr().add(index);
            ((&raw const (*entry).text).read_volatile(), (&raw const (*entry).id).read_volatile())
        };
        (id != 0 && now == id).then_some(text)
    }
}
