//! How far a compressed recording may expand. The reader refuses a file that goes further, as a
//! decompression bomb does, and the writer pads its files so that they never do.

use std::collections::BTreeSet;

use super::line;
use crate::model::SandboxId;

/// A file may expand to this many times its size, plus [`FREE_BYTES`].
pub(super) const MAX_FACTOR: u64 = 200;
pub(super) const FREE_BYTES: u64 = 64 << 20;

/// The recorder keeps 4 MiB of seccomp filters for each sandbox, and spells them in hex.
const STACK_BYTES_PER_SANDBOX: u64 = 9 << 20;
/// A bomb can describe any number of sandboxes, so their allowances together have a limit too.
const MAX_STACK_BYTES: u64 = 1 << 30;

/// Adds up what a file has expanded to.
///
/// Each `stack` record repeats the filters below its newest, so stacks can compress several
/// thousand times. Files that are not padded hold such stacks too, so each sandbox has a separate
/// allowance for them.
#[derive(Default)]
pub(super) struct Expansion {
    /// The bytes that no allowance covers.
    charged: u64,
    /// The sandboxes of the current run.
    sandboxes: BTreeSet<SandboxId>,
    stack_allowance: u64,
    stack_bytes: u64,
}

impl Expansion {
    pub(super) fn add(&mut self, line: &[u8]) {
        let (length, line) = (line.len() as u64, line.trim_ascii_end());
        match line::kind(line) {
            Some(b"stack") if self.stack_bytes + length <= self.stack_allowance => {
                self.stack_bytes += length;
                return;
            }
            Some(b"sandbox")
                if self.stack_allowance < MAX_STACK_BYTES
                    && line::described_sandbox(line)
                        .is_some_and(|id| self.sandboxes.insert(id)) =>
            {
                self.stack_allowance += STACK_BYTES_PER_SANDBOX;
            }
            Some(b"header") => self.sandboxes.clear(),
            _ => {}
        }
        self.charged += length;
    }

    pub(crate) fn is_too_far_for(&self, file_size: u64) -> bool {
        self.charged > file_size.saturating_mul(MAX_FACTOR).saturating_add(FREE_BYTES)
    }
}
