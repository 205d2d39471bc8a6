//! What the kernel programs keep for each living sandbox.
//!
//! A sandbox's id is never used again, but its slot is. Keys and reports hold the slot.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::{Ordered, Usage, codes};

codes! {
    /// A slot goes through these in order. The host takes it from `OPEN` back to `FREE`.
    SlotStatus(u32) {
        FREE = 0,
        /// Taken, but not yet filled in.
        CLAIMED = 1,
        OPEN = 2,
        /// Its tasks have ended, and the host is reading the last of their counts.
        CLOSED = 3,
    }
}

/// A way to lose something: an index into [`SandboxState::losses`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Every table of counts was full.
    Count,
    /// The sandbox had used up its share of the ring buffer.
    Report,
    /// There was no memory to follow a task, or the sandbox had used up its share of it.
    Task,
    /// There was no slot left for a sandbox, or no id for a program's name.
    Attribution,
    /// A call returned without having entered, and neither seccomp nor a tracer explains it.
    Entry,
    /// There were too many different refusals in one tick to report each.
    Refusal,
    /// A task ran while the kernel skipped all kprobes and classic tracepoints on its CPU.
    Skipped,
    /// A hook was entered, and its return was not seen.
    HookReturn,
    /// There were too many different denials to report each.
    Denial,
    /// It had too many sandboxes inside it to open another.
    Nesting,
}

impl Loss {
    pub const ALL: [Self; 10] = [
        Self::Count,
        Self::Report,
        Self::Task,
        Self::Attribution,
        Self::Entry,
        Self::Refusal,
        Self::Skipped,
        Self::HookReturn,
        Self::Denial,
        Self::Nesting,
    ];
}

#[repr(C)]
pub struct SandboxState {
    /// An [`Epoch`](super::Epoch).
    pub epoch: AtomicU32,
    /// A [`SlotStatus`].
    pub status: AtomicU32,
    /// It stays when the slot is freed, for readers that lag behind.
    pub id: AtomicU32,
    /// The host pid of the process that started the guest, or 0 before that.
    pub anchor: AtomicU32,
    /// Nonzero if the host sets the epoch, so that the rules must not.
    pub host_sets_epoch: AtomicU32,
    /// Nonzero while the host may still put tasks in it, so that it does not end when it is empty.
    pub kept_open: AtomicU32,
    /// How many tasks have joined and left. Both only grow, so that the host can tell that
    /// none did between two reads.
    pub joined: AtomicU32,
    pub left: AtomicU32,
    /// What it holds of the tables and rings that all sandboxes share. It is not cleared with the slot,
    /// since what was taken is given back later.
    pub usage: Usage,
    /// Different refusals since the last tick.
    pub new_refusals: AtomicU32,
    /// The step that the rules give its workload, or 0.
    pub workload_step: AtomicU32,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub opened_at: AtomicU64,
    pub last_left_at: AtomicU64,
    /// The [`container_key`](super::container_key) by which later commands find it, or 0.
    pub container: AtomicU64,
    /// The [`StateFolder`](super::StateFolder) in which its runtime keeps that container.
    pub state_folder: AtomicU64,
    /// Nonzero if a `delete` command is still to come, perhaps after its last task has gone.
    pub awaits_delete: AtomicU32,
    /// The user who made the container. Another user's command never joins it, whatever id it names.
    pub owner: AtomicU32,
    /// The slots of the sandbox that it is in, and of the outermost one. Both are 0 if it is in none.
    /// Neither ends before it does.
    pub parent: AtomicU32,
    pub outermost: AtomicU32,
    /// For an outermost sandbox: how many of those inside it have a slot.
    pub nested: AtomicU32,
    /// For an outermost sandbox: nonzero while those inside it have used up its share of the recording.
    pub refuses_nesting: AtomicU32,
    pub padding: u32,
    /// Nonzero if a runtime that starts inside it gets its roles. That is so where no runtime is around it.
    pub takes_runtimes: AtomicU32,
    pub losses: [AtomicU32; Loss::ALL.len()],
}

impl SandboxState {
    /// One guest must not use up the slots, nor get many sandboxes' share of the tables.
    pub const MAX_NESTED: u32 = 64;

    #[inline(always)]
    pub fn status(&self) -> SlotStatus {
        SlotStatus(self.status.acquire())
    }

    /// How many of its tasks live. A task that is born meanwhile can only make it too high.
    pub fn alive(&self) -> u32 {
        let left = self.left.load(SeqCst);
        self.joined.load(SeqCst).wrapping_sub(left)
    }
}
