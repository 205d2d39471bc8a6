//! What the host tells the kernel programs, and the little state that they keep for it.

use core::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Relaxed, SeqCst},
};

use super::{
    AbiCode, DenialTable, DetailSpec, Identity, Name, Ordered, Rule, SandboxState, SlotStatus,
    TraceTable, Usage,
};

/// Fixed at load, so the verifier drops the code of whatever is switched off.
#[repr(C)]
#[derive(Clone, Copy, Default)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Config {
    /// The inode of the recorder's pid namespace, in which ids are reported.
    pub pid_namespace: u32,
    /// The recorder's own pid there.
    pub recorder: u32,
    pub rules: u32,
    /// The entries of the two shared tables of counts, in each generation.
    pub spill: u32,
    pub coarse: u32,
    /// A [`StringLimit`](super::surface::StringLimit).
    pub strings: u32,
    /// The bytes of the two rings.
    pub report_bytes: u32,
    pub trace_bytes: u32,
    /// The entries of the hash map of followed tasks.
    pub tasks: u32,
    /// Count at entry; there is no exit program.
    pub lean: u8,
    pub latency: u8,
    /// Emit debug lines.
    pub verbose: u8,
    /// Single events may be streamed.
    pub traceable: u8,
    /// Tasks that we did not start may be followed.
    pub attaches: u8,
    /// Followed tasks are kept in a hash map, and not in task storage.
    pub tasks_in_hash_map: u8,
    /// The commands of an OCI runtime that name one container are one sandbox.
    pub joins_commands: u8,
    /// Each slot of counts has a [`Claimant`](super::Claimant).
    pub names_callers: u8,
    /// A task that is confined, or makes a VM, opens a sandbox, whatever it is called.
    pub finds_sandboxes: u8,
    /// Nothing is attached to the syscall tracepoints. `lean` is set too.
    pub without_syscalls: u8,
    pub padding: [u8; 2],
}

/// A running thread that the host wants followed.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Found {
    pub identity: Identity,
    /// Nonzero if the workload ends with its process.
    pub is_anchor: u16,
    /// Nonzero if whoever enters its pid and mount namespaces joins its sandbox.
    pub has_namespaces: u16,
}

#[repr(transparent)]
pub struct AtomicIdentity(AtomicU64);

impl AtomicIdentity {
    #[inline(always)]
    pub fn load(&self) -> Identity {
        Identity::from_bits(self.0.acquire())
    }

    pub fn store(&self, identity: Identity) {
        self.0.publish(identity.to_bits());
    }
}

/// Its two words change one after the other, so store it before telling anyone to read it.
#[repr(transparent)]
pub struct AtomicName([AtomicU64; 2]);

impl AtomicName {
    #[inline(always)]
    pub fn load(&self) -> Name {
        Name([self.0[0].acquire(), self.0[1].acquire()])
    }

    #[inline(always)]
    pub fn store(&self, name: &Name) {
        self.0[0].publish(name.0[0]);
        self.0[1].publish(name.0[1]);
    }
}

/// One map value, which the host maps into its own memory. All that changes in a run is atomic.
#[repr(C)]
pub struct Shared {
    /// Which set of tables takes counts (0 or 1), or [`Self::STOPPED`].
    pub generation: AtomicU32,
    /// The thread of the recorder whose next child is to be followed, or 0.
    pub spawner: AtomicU32,
    /// That child's identity.
    pub spawned: AtomicIdentity,
    /// A bit for each surface whose program has yet to prove that it runs. The program clears it.
    pub unproven: AtomicU32,
    /// Nonzero to find opened paths from the descriptors that syscalls return, for want of a hook.
    pub paths_from_syscalls: AtomicU32,
    /// The number of the stream of single events that is running, or 0.
    pub tracing: AtomicU32,
    /// Nonzero to follow the tasks in the watched cgroup, with the identity `adopted`.
    pub adopting: AtomicU32,
    pub adopted: AtomicIdentity,
    /// Nonzero to follow whoever runs a program named `awaited`.
    pub awaiting: AtomicU32,
    /// Nonzero once the kprobes on the hooks are all in place.
    pub hooks_by_kprobe: AtomicU32,
    pub awaited: AtomicName,
    // The words above fill the cache line that every call reads. Every fork writes to the next.
    /// The last id given out, of each kind.
    pub last_serial: AtomicU64,
    pub last_string: AtomicU64,
    pub last_stack: AtomicU32,
    pub last_sandbox: AtomicU32,
    pub last_program: AtomicU32,
    /// Always 0, but the verifier cannot know: see `unknown_zero` in the kernel programs.
    pub zero: AtomicU32,
    /// Nonzero while the host attaches to running tasks, whose newborn descendants count too.
    pub attaching: AtomicU32,
    /// Nonzero once any sandbox has started its guest.
    pub has_started_guest: AtomicU32,
    pub lost_traces: AtomicU64,
    /// A [`Discovery`](super::Discovery).
    pub discovery: AtomicU32,
    /// Nonzero while denials are not reported.
    pub ignores_denials: AtomicU32,
    /// What all sandboxes together hold.
    pub usage: Usage,
    pub rules: [Rule; Self::MAX_RULES],
    /// Indexed by [`AbiCode::table_index`].
    pub details: [DetailSpec; 4 * AbiCode::TABLE_ENTRIES],
    /// Likewise: nonzero for a syscall that may be a risky act. It is filled only without syscalls.
    pub may_be_risky: [u8; 4 * AbiCode::TABLE_ENTRIES],
    pub trace: TraceTable,
    pub denials: DenialTable,
    /// The name of plain program N is at index N - 1.
    pub programs: [AtomicName; Self::MAX_PROGRAMS as usize],
    /// Slot 0 is for the tasks outside any sandbox, and is always open.
    pub sandboxes: [SandboxState; Self::SANDBOX_SLOTS],
}

impl Shared {
    pub const STOPPED: u32 = 2;
    pub const MAX_RULES: usize = 256;
    pub const MAX_PROGRAMS: u32 = 4096;
    pub const SANDBOX_SLOTS: usize = 8192;

    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the slots are fewer than 65,536")]
    pub const fn slot_of(sandbox_id: u32) -> u16 {
        (sandbox_id as usize % Self::SANDBOX_SLOTS) as u16
    }

    #[inline(always)]
    pub fn sandbox(&self, slot: u16) -> &SandboxState {
        &self.sandboxes[usize::from(slot) % Self::SANDBOX_SLOTS]
    }

    /// Opens a sandbox under the next id, and returns that. If the id's slot is in use, the id is
    /// skipped: try again.
    #[inline(always)]
    pub fn try_open_sandbox(&self, now: u64) -> Option<u32> {
        let id = self.last_sandbox.fetch_add(1, SeqCst).wrapping_add(1);
        let state = self.sandbox(Self::slot_of(id));
        let (free, claimed) = (SlotStatus::FREE.0, SlotStatus::CLAIMED.0);
        state.status.compare_exchange(free, claimed, SeqCst, SeqCst).ok()?;
        state.id.store(id, Relaxed);
        state.opened_at.store(now, Relaxed);
        state.status.publish(SlotStatus::OPEN.0);
        Some(id)
    }

    /// The slot of the outermost sandbox around this one, or its own if there is none.
    #[inline(always)]
    pub fn outermost(&self, slot: u16) -> u16 {
        match Self::slot_of(self.sandbox(slot).outermost.load(Relaxed)) {
            0 => slot,
            further => further,
        }
    }

    /// Says where a new sandbox is. `parent` is 0 if it is in no other, and `is_plain` if no runtime made it.
    #[inline(always)]
    pub fn nest(&self, slot: u16, parent: u16, is_plain: bool) {
        let (state, outermost) = (self.sandbox(slot), self.outermost(parent));
        self.sandbox(outermost).nested.fetch_add((parent != 0).into(), SeqCst);
        state.parent.store(parent.into(), Relaxed);

        state.outermost.store(outermost.into(), Relaxed);
        let has_no_runtime = parent == 0 || self.sandbox(parent).takes_runtimes.load(Relaxed) != 0;
        state.takes_runtimes.store((is_plain && has_no_runtime).into(), Relaxed);
    }

    /// Where the name of the plain program with this number is kept.
    #[inline(always)]
    pub fn program(&self, number: u32) -> &AtomicName {
        &self.programs[(number.wrapping_sub(1) % Self::MAX_PROGRAMS) as usize]
    }
}
