//! `--next`: every start of the awaited program is followed, but only one is recorded.
//!
//! Whether it starts a sandbox, or is a mere `--version`, shows only later. So what each candidate
//! does is held back until one of them has proved itself.

use std::{collections::HashMap, sync::atomic::Ordering::SeqCst};

use observatory_core::model::SandboxId;

use super::control::Control;

/// Of one candidate. A runtime does far less than this before it shows what it is.
const MAX_HELD: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Focus {
    All,
    Waiting,
    On(SandboxId),
}

impl Focus {
    pub fn takes(self, sandbox: u16) -> bool {
        self == Self::All || self == Self::On(SandboxId(sandbox.into()))
    }
}

pub struct Gate<T> {
    held: HashMap<u16, Vec<T>>,
    /// Candidates that were over at the last sweep.
    ended: Vec<u16>,
    overflow: HashMap<u16, u64>,
}

impl<T> Default for Gate<T> {
    fn default() -> Self {
        Self { held: HashMap::new(), ended: Vec::new(), overflow: HashMap::new() }
    }
}

impl<T> Gate<T> {
    /// Gives the item back if it belongs in the recording now.
    pub fn pass(&mut self, focus: Focus, sandbox: u16, item: T) -> Option<T> {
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
    pub fn release(&mut self, focus: Focus) -> (Vec<T>, u64) {
        let Focus::On(chosen) = focus else { return (Vec::new(), 0) };
        let chosen = super::slot(chosen);
        let Self { mut held, overflow, .. } = std::mem::take(self);
        (held.remove(&chosen).unwrap_or_default(), overflow.get(&chosen).copied().unwrap_or(0))
    }

    /// Forgets candidates that have been over for a whole sweep: their last reports have been read.
    pub fn sweep(&mut self, control: &Control) {
        for sandbox in self.ended.drain(..) {
            self.held.remove(&sandbox);
        }
        let is_over =
            |&sandbox: &u16| control.sandbox(SandboxId(sandbox.into())).alive.load(SeqCst) == 0;
        self.ended = self.held.keys().copied().filter(is_over).collect();
    }

    pub fn held(&self, sandbox: u16) -> &[T] {
        self.held.get(&sandbox).map_or(&[], Vec::as_slice)
    }
}
