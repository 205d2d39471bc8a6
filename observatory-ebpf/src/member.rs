//! Which tasks are followed. Membership is kept by task and never by number, so it survives
//! daemonising, reparenting, pid reuse and pid namespaces.
//!
//! ```text
//!  our command ──► held ── execve ──┐
//!  a member's child ────────────────┼──► between calls ── sys_enter ──► in a call
//!  found running, or joins cgroup ──┘      │   ▲  ▲                        │
//!                                          │   │  └─────── sys_exit ───────┤
//!                  sys_exit with no entry: └───┘                           │
//!                  a refusal (but see FirstExit)      exit, from either ───┴──► exited ──► freed
//! ```

use core::{
    ptr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE},
    helpers::generated::bpf_task_storage_get,
    macros::{btf_map, map},
    maps::HashMap,
};
use observatory_common::kernel::{
    Context, Epoch, Identity, Key, Loss, PhaseCode, SandboxState, Shared, SlotStatus, Traits,
    kvm::KvmRequest,
};

use crate::{
    kernel::{Address, Task, now},
    shared::{config, lose},
};

const CREATE: u64 = 1;

/// What it means if a task's next event is an exit from a syscall that we did not see it enter.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FirstExit(u8);

impl FirstExit {
    /// The task has been seen before, so the call was skipped.
    pub const PAST: Self = Self(0);
    /// It is new, and returns from its parent's `clone`.
    pub const OF_CLONE: Self = Self(1);
    /// It was found running. The call may have begun before that, or may have been refused.
    pub const UNKNOWN: Self = Self(2);
}

/// A hook that a kprobe has seen a task enter.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct EnteredHook {
    pub cookie: u64,
    /// The one that the cookie names.
    pub argument: u64,
    pub first_argument: u64,
}

/// The flags are bytes of their own, so that another task can write one without losing the rest.
#[repr(C)]
pub struct Member {
    /// The syscall that it is in, as things stood at the entry.
    pub call: Key,
    pub identity: Identity,
    /// The filter that `stack` describes.
    pub filter: Address,
    /// A command of ours that has not reached its `execve`: nothing of it counts yet.
    pub held: u8,
    pub first_exit: FirstExit,
    /// No rule has named it, so a rename may still give it a role while the guest runs.
    pub unnamed: u8,
    pub has_run_kvm: u8,
    /// Seccomp has killed it, and that has been counted.
    pub killed: u8,
    /// Its role was given for the program that it is about to run, so no rule applies to that exec.
    pub first_exec: u8,
    /// A soft interrupt is running on its stack, so what happens is not its doing.
    pub interrupted: u8,
    /// Its role is a guess made while we attached, which the host may still correct.
    pub guessed: u8,
    /// How many of `hooks` are in use.
    pub hook_depth: u16,
    /// What its guest has asked for, at `kvm_address`, until it is known who serves that.
    pub kvm_request: KvmRequest,
    /// It has gone back to the VMM for the answer to its guest's read.
    pub awaits_vmm: u8,
    /// It has restricted itself with Landlock, or has inherited that.
    pub has_landlock: u8,
    pub stack: u32,
    pub kvm_address: u64,
    pub entered_at: u64,
    pub serial: u64,
    pub creator: u64,
    pub exited: AtomicU32,
    /// Once it has exited: the id of its sandbox, whose slot may then go to another.
    last_sandbox: u32,
    /// Outermost first. One hook can call another, as when an LSM asks for a capability.
    pub hooks: [EnteredHook; Self::MAX_HOOK_DEPTH],
}

/// aya has no type for task storage. This is the BTF that declares one.
#[repr(C)]
struct TaskStorage {
    r#type: *const [i32; BPF_MAP_TYPE_TASK_STORAGE as usize],
    map_flags: *const [i32; BPF_F_NO_PREALLOC as usize],
    key: *const i32,
    value: *const Member,
}

// SAFETY: the pointers are never followed; only their types matter.
unsafe impl Sync for TaskStorage {}

/// The quickest place for members. But before Linux 7.0 it is out of reach for every task on a CPU
/// while one that was using it there is preempted.
#[btf_map]
static MEMBERS: TaskStorage = TaskStorage {
    r#type: ptr::null(),
    map_flags: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
};

/// The other place: by the task's address, until the task is freed. The loader sets the size.
#[map]
static HASHED_MEMBERS: HashMap<Address, Member> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[inline(always)]
fn storage(task: Task, initial: *mut Member, flags: u64) -> *mut Member {
    let map = (&raw const MEMBERS).cast_mut().cast();
    // SAFETY: the map is task storage, and `initial` is null or a whole value.
    unsafe { bpf_task_storage_get(map, task.as_ptr().cast(), initial.cast(), flags) }.cast()
}

impl Member {
    pub const MAX_HOOK_DEPTH: usize = 4;

    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static mut Self> {
        let member = if config!(tasks_in_hash_map) != 0 {
            HASHED_MEMBERS.get_ptr_mut(task.address())?
        } else {
            storage(task, ptr::null_mut(), 0)
        };
        // SAFETY: it is null or a map value, which outlives the program's run. Other CPUs write to it
        // only on a rename, a snapshot or an attach, and then only whole integers.
        unsafe { member.as_mut() }
    }

    /// Starts to follow a task. `None` if it was followed already, or cannot be.
    #[inline(always)]
    pub fn enrol(
        shared: &Shared,
        task: Task,
        identity: Identity,
        first_exit: FirstExit,
    ) -> Option<&'static mut Self> {
        Self::create(shared, task, identity.to_bits(), first_exit)
    }

    /// Apart from its callers, since all frames of a call chain share 512 bytes and this one is large.
    #[inline(never)]
    fn create(
        shared: &Shared,
        task: Task,
        identity: u64,
        first_exit: FirstExit,
    ) -> Option<&'static mut Self> {
        let (identity, serial) =
            (Identity::from_bits(identity), shared.last_serial.fetch_add(1, Relaxed) + 1);
        // SAFETY: a `Member` is all integers.
        let mut initial: Self = unsafe { core::mem::zeroed() };
        (initial.identity, initial.serial, initial.first_exit) = (identity, serial, first_exit);
        if config!(tasks_in_hash_map) != 0 {
            let _ = HASHED_MEMBERS.insert(task.address(), &initial, BPF_NOEXIST.into());
        } else {
            storage(task, &raw mut initial, CREATE);
        }
        let Some(member) = Self::of(task) else {
            lose(shared, identity.sandbox, Loss::Task);
            return None;
        };
        if member.serial != serial {
            return None;
        }
        shared.sandbox(identity.sandbox).joined.fetch_add(1, Relaxed);
        Some(member)
    }

    /// The task is being freed, and another may soon have its address.
    #[inline(always)]
    pub fn forget(task: Task) {
        if Self::of(task).is_some() {
            let _ = HASHED_MEMBERS.remove(task.address());
        }
    }

    /// It joins the new sandbox before it leaves the old, so that the host never finds it in neither.
    #[inline(always)]
    pub fn move_to(&mut self, shared: &Shared, sandbox: u16) {
        shared.sandbox(sandbox).joined.fetch_add(1, Relaxed);
        count_out(self.sandbox(shared));
        self.identity.sandbox = sandbox;
    }

    /// It no longer counts as alive.
    #[inline(always)]
    pub fn leave(&mut self, shared: &Shared) {
        self.last_sandbox = self.sandbox(shared).id.load(Relaxed);
        if self.exited.swap(1, Relaxed) == 0 {
            count_out(self.sandbox(shared));
        }
    }

    /// A task runs hooks for a moment after its exit. Those count for as long as its sandbox is open.
    #[inline(always)]
    pub fn has_outlived_sandbox(&self, shared: &Shared) -> bool {
        let sandbox = self.sandbox(shared);
        self.exited.load(Relaxed) != 0
            && (sandbox.status() != SlotStatus::OPEN
                || sandbox.id.load(Relaxed) != self.last_sandbox)
    }

    #[inline(always)]
    pub fn sandbox<'a>(&self, shared: &'a Shared) -> &'a SandboxState {
        shared.sandbox(self.identity.sandbox)
    }

    /// Whether it is in a sandbox whose guest has not started.
    #[inline(always)]
    pub fn awaits_guest(&self, shared: &Shared) -> bool {
        self.identity.sandbox != 0 && self.sandbox(shared).anchor.load(Relaxed) == 0
    }

    /// Who it is, and when, for an event that begins now.
    #[inline(always)]
    pub fn context(&self, shared: &Shared) -> Context {
        let mut epoch = Epoch(self.sandbox(shared).epoch.load(Relaxed));
        if epoch.phase() == PhaseCode::TEARDOWN && self.identity.traits.has(Traits::UNTRUSTED) {
            epoch = Epoch::new(PhaseCode::WORKLOAD, 0);
        }
        Context::new(self.identity.sandbox, self.identity.role, epoch, self.filter != Address::NULL)
    }

    /// Call it where the task can be inside no hook. Any that it seems to be in returned unseen.
    #[inline(always)]
    pub fn expect_no_hook(&mut self, shared: &Shared) {
        if self.hook_depth != 0 {
            self.hook_depth = 0;
            lose(shared, self.identity.sandbox, Loss::HookReturn);
        }
    }
}

#[inline(always)]
fn count_out(sandbox: &SandboxState) {
    sandbox.last_left_at.store(now(), Relaxed);
    sandbox.left.fetch_add(1, Relaxed);
}
