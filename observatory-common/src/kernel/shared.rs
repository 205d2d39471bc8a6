//! What the host tells the kernel programs, and the little state that they keep for it.

use core::sync::atomic::{AtomicU32, AtomicU64};

use super::{AbiCode, DetailSpec, Identity, Name, Rule, TraceTable};

/// Fixed at load, so the verifier drops the code of whatever is switched off.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Config {
    /// The inode of the recorder's pid namespace, in which ids are reported.
    pub pid_namespace: u32,
    /// The recorder's own pid there.
    pub recorder: u32,
    pub rules: u32,
    /// Count at entry; there is no exit program.
    pub lean: u8,
    pub latency: u8,
    /// Emit debug lines.
    pub verbose: u8,
    /// Single events may be streamed.
    pub traceable: u8,
    /// Tasks that we did not start may be followed.
    pub attaches: u8,
    pub padding: [u8; 3],
}

/// A running thread that the host wants followed.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Found {
    pub identity: Identity,
    /// Nonzero if the workload ends with its process.
    pub is_anchor: u16,
}

/// A way to lose something: an index into [`Shared::losses`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Every table of counts was full.
    Count,
    /// The ring buffer was full.
    Report,
    /// There was no memory to follow a task.
    Task,
    /// There was no id left for a sandbox, or for a program's name.
    Attribution,
    /// A call returned without having entered, and neither seccomp nor a tracer explains it.
    Entry,
    /// There was no room to tell a new refusal from those already reported.
    Refusal,
}

impl Loss {
    pub const ALL: [Self; 6] =
        [Self::Count, Self::Report, Self::Task, Self::Attribution, Self::Entry, Self::Refusal];
}

#[repr(C)]
pub struct SandboxState {
    /// An [`Epoch`](super::Epoch).
    pub epoch: AtomicU32,
    /// The host pid of the process that started the guest, or 0 before that.
    pub anchor: AtomicU32,
    /// Nonzero if the host sets the epoch, so that the rules must not.
    pub host_sets_epoch: AtomicU32,
    pub alive: AtomicU32,
}

/// One map value, which the host maps into its own memory.
#[repr(C)]
pub struct Shared {
    /// Which set of tables takes counts (0 or 1), or [`Self::STOPPED`].
    pub generation: AtomicU32,
    /// The thread of the recorder whose next child is to be followed, or 0.
    pub spawner: AtomicU32,
    /// That child's [`Identity`].
    pub spawned: Identity,
    /// A bit for each surface whose program has yet to prove that it runs. The program clears it.
    pub unproven: AtomicU32,
    /// Nonzero to find opened paths from the descriptors that syscalls return, for want of a hook.
    pub paths_from_syscalls: AtomicU32,
    /// Nonzero while single events are streamed.
    pub tracing: AtomicU32,
    /// Nonzero to follow the tasks in the watched cgroup, with the identity `adopted`.
    pub adopting: AtomicU32,
    pub adopted: Identity,
    /// Nonzero to follow whoever runs a program named `awaited`.
    pub awaiting: AtomicU64,
    pub awaited: Name,
    // The words above fill the cache line that every call reads. Every fork writes to the next.
    pub alive: AtomicU64,
    /// The last id given out, of each kind.
    pub last_serial: AtomicU64,
    pub last_stack: AtomicU32,
    pub last_sandbox: AtomicU32,
    pub last_program: AtomicU32,
    /// Always 0, but the verifier cannot know: see `unknown_zero` in the kernel programs.
    pub zero: AtomicU32,
    pub last_string: AtomicU32,
    pub more_padding: u32,
    pub lost_traces: AtomicU64,
    pub losses: [AtomicU64; 8],
    pub rules: [Rule; Self::MAX_RULES],
    /// Indexed by [`Self::detail_index`].
    pub details: [DetailSpec; 4 * Self::SYSCALLS_PER_ABI],
    pub trace: TraceTable,
    pub sandboxes: [SandboxState; 1 << 16],
}

impl Shared {
    pub const STOPPED: u32 = 2;
    pub const MAX_RULES: usize = 256;
    pub const MAX_PROGRAMS: u32 = 4096;
    const SYSCALLS_PER_ABI: usize = 1024;

    /// Numbers past the table share its last entry, which has no detail.
    #[inline(always)]
    pub fn detail_index(abi: AbiCode, number: u32) -> usize {
        usize::from(abi.0 & 3) * Self::SYSCALLS_PER_ABI
            + (number as usize).min(Self::SYSCALLS_PER_ABI - 1)
    }
}
