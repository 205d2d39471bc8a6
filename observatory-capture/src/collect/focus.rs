//! `--next`: every start of the awaited program is followed, but only one is recorded.
//!
//! Whether it starts a sandbox, or is a mere `--version`, shows only later. So what each candidate
//! does is held back until one of them has proved itself.

use std::collections::HashMap;

use observatory_common::kernel::{Shared, SlotStatus};
use observatory_core::model::SandboxId;

use crate::bpf::slot;

/// The most items held for one candidate. A runtime does far less before it starts its sandbox.
const MAX_HELD: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Focus {
    All,
    Waiting,
    On(SandboxId),
}

impl Focus {
    /// Whether the sandbox in this slot belongs in the recording.
    pub(crate) fn takes(self, sandbox: u16) -> bool {
        match self {
            Self::All => true,
            Self::Waiting => false,
            Self::On(chosen) => slot(chosen) == sandbox,
        }
    }
}

/// What the candidates have done, by slot.
pub(crate) struct HeldBack<T> {
    held: HashMap<u16, Vec<T>>,
    overflow: HashMap<u16, u64>,
}

impl<T> Default for HeldBack<T> {
    fn default() -> Self {
        Self { held: HashMap::new(), overflow: HashMap::new() }
    }
}

impl<T> HeldBack<T> {
    /// Gives the item back if it belongs in the recording now.
    pub(crate) fn pass(&mut self, focus: Focus, sandbox: u16, item: T) -> Option<T> {
        if focus == Focus::Waiting {
            match self.held.entry(sandbox).or_default() {
                held if held.len() < MAX_HELD => held.push(item),
                _ => *self.overflow.entry(sandbox).or_default() += 1,
            }
            return None;
        }
        focus.takes(sandbox).then_some(item)
    }

    /// Once there is a choice: what was held for it, and how many items there was no room for.
    pub(crate) fn release(&mut self, focus: Focus) -> (Vec<T>, u64) {
        let Focus::On(chosen) = focus else { return (Vec::new(), 0) };
        let (Self { mut held, overflow }, chosen) = (std::mem::take(self), slot(chosen));
        (held.remove(&chosen).unwrap_or_default(), overflow.get(&chosen).copied().unwrap_or(0))
    }

    /// Forgets the candidates that have ended.
    pub(crate) fn sweep(&mut self, shared: &Shared) {
        let has_slot = |&sandbox: &u16| shared.sandbox(sandbox).status() != SlotStatus::FREE;
        self.held.retain(|sandbox, _| has_slot(sandbox));
        self.overflow.retain(|sandbox, _| has_slot(sandbox));
    }

    pub(crate) fn held(&self, sandbox: u16) -> &[T] {
        self.held.get(&sandbox).map_or(&[], Vec::as_slice)
    }
}
