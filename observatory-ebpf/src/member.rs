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
    sync::atomic::{
        AtomicU32,
        Ordering::{Relaxed, SeqCst},
    },
};

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST, bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE},
    helpers::generated::bpf_task_storage_get,
    macros::{btf_map, map},
    maps::HashMap,
};
use bytemuck::{Pod, Zeroable};
use observatory_common::kernel::{
    AtomicKey, Checks, Context, Epoch, Identity, Loss, PhaseCode, Resource, RoleId, SandboxState,
    Shared, SlotStatus, Traits, kvm::KvmRequest,
};

use crate::{
    cell::{Atomic, Flag},
    kernel::{Address, Task, now},
    shared::{self, config, lose},
};

const CREATE: u64 = 1;

/// A plain program outside any sandbox.
pub const OUTSIDE: Identity = Identity::new(0, RoleId::ANY_PROGRAM, Traits::NONE);

/// What it means if a task's next event is an exit from a syscall that we did not see it enter.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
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
pub struct EnteredHook {
    pub cookie: Atomic<u64>,
    /// The argument that the cookie names.
    pub argument: Atomic<u64>,
    pub first_argument: Atomic<u64>,
}

/// What is kept for a followed task. Mostly the task itself writes it, but a rename, a snapshot or an
/// attach does so from another CPU, so every field is atomic.
#[repr(C)]
pub struct Member {
    /// The syscall that it is in, as things stood at the entry.
    pub call: AtomicKey,
    /// The slot of its sandbox.
    slot: Atomic<u16>,
    pub role: Atomic<RoleId>,
    pub traits: Atomic<Traits>,
    /// It has restricted itself with Landlock, or has inherited that.
    pub has_landlock: Flag,
    /// The slot whose budget pays for its entry in the hash map.
    charged_slot: Atomic<u16>,
    /// The filter that `stack` describes.
    pub filter: Atomic<Address>,
    /// When the task was made. It tells the task from a later one at the same address.
    started: Atomic<u64>,
    /// A command of ours that has not reached its `execve`: nothing of it counts yet.
    pub held: Flag,
    pub first_exit: Atomic<FirstExit>,
    /// No rule has named it, so a rename may still give it a role while the guest runs.
    pub unnamed: Flag,
    pub has_run_kvm: Flag,
    /// Seccomp has killed it, and that has been counted.
    pub killed: Flag,
    /// Its role was given for the program that it is about to run, so no rule applies to that exec.
    pub first_exec: Flag,
    /// A soft interrupt is running on its stack, so what happens is not its doing.
    pub interrupted: Flag,
    /// Its role is a guess made while we attached, which the host may still correct.
    pub guessed: Flag,
    /// How many of `hooks` are in use.
    pub hook_depth: Atomic<u8>,
    /// It has gone back to the VMM for the answer to its guest's read.
    pub awaits_vmm: Flag,
    /// It has entered a Landlock domain since its last exec, or has inherited that.
    pub has_new_landlock: Flag,
    /// What its guest has asked for, at `kvm_address`, until it is known who serves that.
    pub kvm_request: Atomic<KvmRequest>,
    pub stack: Atomic<u32>,
    pub kvm_address: Atomic<u64>,
    pub entered_at: Atomic<u64>,
    pub serial: Atomic<u64>,
    pub creator: Atomic<u64>,
    /// Its filter and its namespaces at its last exec. They are inherited.
    pub filter_at_exec: Atomic<Address>,
    pub namespaces_at_exec: Atomic<u64>,
    /// Of the call that it is in.
    pub checks: Atomic<Checks>,
    exited: AtomicU32,
    /// Once it has exited: the id of its sandbox, whose slot may then go to another.
    last_sandbox: Atomic<u32>,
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
///
/// The kernel can skip the program that removes an entry, and then gives the address to a new task.
/// So an entry counts only for a task that is no younger than the one that it was made for.
#[map]
static HASHED_MEMBERS: HashMap<Address, Member> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// How many living members have a process id that ends in these bits. Most strangers find 0 here, and
/// need no lookup. A task keeps its process id for life, even through an `execve` from a thread.
static LIVING: [AtomicU32; 1 << 15] = [const { AtomicU32::new(0) }; _];

#[inline(always)]
fn living_like(task: Task) -> &'static AtomicU32 {
    &LIVING[task.load_host_pid() as usize % LIVING.len()]
}

#[inline(always)]
fn storage(task: Task, initial: *mut Member, flags: u64) -> *mut Member {
    let map = (&raw const MEMBERS).cast_mut().cast();
    // SAFETY: the map is task storage, and `initial` is null or a whole value.
    unsafe { bpf_task_storage_get(map, task.as_ptr().cast(), initial.cast(), flags) }.cast()
}

#[inline(always)]
fn stored(task: Task) -> Option<&'static Member> {
    // SAFETY: it is null or a map value, which outlives the program's run. Every field is atomic.
    unsafe { storage(task, ptr::null_mut(), 0).as_ref() }
}

/// The entry at a task's address, which may be left over from an earlier task.
#[inline(always)]
fn hashed(task: Task) -> Option<&'static Member> {
    // SAFETY: a map value's memory outlives the program's run, and every field is atomic.
    unsafe { HASHED_MEMBERS.get(task.address()) }
}

impl Member {
    pub const MAX_HOOK_DEPTH: usize = 4;

    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static Self> {
        if config!(tasks_in_hash_map) != 0 {
            return hashed(task).filter(|member| member.is_of(task.start_time()));
        }
        stored(task)
    }

    /// As [`of`](Self::of), for a task whose type the verifier does not know. Members must be in the
    /// hash map.
    #[inline(always)]
    pub fn of_untyped(task: Task) -> Option<&'static Self> {
        hashed(task).filter(|member| member.is_of(task.read_start_time()))
    }

    /// As [`of`](Self::of), for a task that has not exited. It is far quicker for a stranger.
    #[inline(always)]
    pub fn of_living(task: Task) -> Option<&'static Self> {
        if living_like(task).load(Relaxed) == 0 { None } else { Self::of(task) }
    }

    /// Removes an entry that an earlier task has left at a new task's address, before an `execve` can
    /// make the new one look as old. Returns whether the task is a stranger.
    #[inline(always)]
    pub fn forget_earlier(task: Task) -> bool {
        if config!(tasks_in_hash_map) == 0 {
            return true;
        }
        let is_stranger = Self::of(task).is_none();
        if is_stranger {
            forget(task.address().untyped().0);
        }
        is_stranger
    }

    /// The time can move back: a thread that calls `execve` takes over that of its process.
    #[inline(always)]
    fn is_of(&self, start_time: u64) -> bool {
        start_time <= self.started.get()
    }

    /// Starts to follow a task. `None` if it was followed already, or cannot be.
    #[inline(always)]
    pub fn enrol(
        shared: &Shared,
        task: Task,
        identity: Identity,
        first_exit: FirstExit,
    ) -> Option<&'static Self> {
        if !Self::forget_earlier(task) {
            return None;
        }
        // First, so that the count is never too low, even if the task exits at once.
        living_like(task).fetch_add(1, SeqCst);
        let member = Self::create(shared, task, identity.to_bits(), first_exit);
        if member.is_none() {
            living_like(task).fetch_sub(1, SeqCst);
        }
        member
    }

    /// Apart from its callers, since all frames of a call chain share 512 bytes and this one is large.
    #[inline(never)]
    fn create(
        shared: &Shared,
        task: Task,
        identity: u64,
        first_exit: FirstExit,
    ) -> Option<&'static Self> {
        let (identity, serial) =
            (Identity::from_bits(identity), shared.last_serial.fetch_add(1, Relaxed) + 1);
        // SAFETY: a `Member` is all integers.
        let mut initial: Self = unsafe { core::mem::zeroed() };
        initial.slot.set(identity.sandbox);
        initial.charged_slot.set(identity.sandbox);
        initial.role.set(identity.role);
        initial.traits.set(identity.traits);
        initial.serial.set(serial);
        initial.first_exit.set(first_exit);
        initial.started.set(task.start_time());
        if config!(tasks_in_hash_map) == 0 {
            storage(task, &raw mut initial, CREATE);
        } else if shared.budget(identity.sandbox, Resource::TASKS).has_room(config!(tasks))
            && HASHED_MEMBERS.insert(task.address(), &initial, BPF_NOEXIST.into()).is_ok()
        {
            shared.budget(identity.sandbox, Resource::TASKS).take(1);
        }
        let Some(member) = Self::of(task) else {
            lose(shared, identity.sandbox, Loss::Task);
            return None;
        };
        if member.serial.get() != serial {
            return None;
        }
        shared.sandbox(identity.sandbox).joined.fetch_add(1, SeqCst);
        Some(member)
    }

    #[inline(always)]
    pub fn slot(&self) -> u16 {
        self.slot.get()
    }

    #[inline(always)]
    pub fn identity(&self) -> Identity {
        Identity::new(self.slot(), self.role.get(), self.traits.get())
    }

    /// Gives it a role that is no guess, and that a rename no longer changes.
    #[inline(always)]
    pub fn take_role(&self, role: RoleId, traits: Traits) {
        self.role.set(role);
        self.traits.set(traits);
        self.unnamed.set(false);
        self.guessed.set(false);
    }

    /// It joins the new sandbox before it leaves the old, so that the host never finds it in neither.
    #[inline(always)]
    pub fn move_to(&self, shared: &Shared, sandbox: u16) {
        shared.sandbox(sandbox).joined.fetch_add(1, SeqCst);
        count_out(self.sandbox(shared));
        self.slot.set(sandbox);
    }

    /// It no longer counts as alive.
    #[inline(always)]
    pub fn leave(&self, shared: &Shared, task: Task) {
        self.last_sandbox.set(self.sandbox(shared).id.load(Relaxed));
        if self.exited.swap(1, SeqCst) == 0 {
            living_like(task).fetch_sub(1, SeqCst);
            count_out(self.sandbox(shared));
        }
    }

    #[inline(always)]
    pub fn has_exited(&self) -> bool {
        self.exited.load(Relaxed) != 0
    }

    /// A task runs hooks for a moment after its exit. Those count for as long as its sandbox is open.
    #[inline(always)]
    pub fn has_outlived_sandbox(&self, shared: &Shared) -> bool {
        let sandbox = self.sandbox(shared);
        self.has_exited()
            && (sandbox.status() != SlotStatus::OPEN
                || sandbox.id.load(Relaxed) != self.last_sandbox.get())
    }

    #[inline(always)]
    pub fn sandbox<'a>(&self, shared: &'a Shared) -> &'a SandboxState {
        shared.sandbox(self.slot())
    }

    /// Whether it is in a sandbox whose guest has not started.
    #[inline(always)]
    pub fn awaits_guest(&self, shared: &Shared) -> bool {
        self.slot() != 0 && self.sandbox(shared).anchor.load(Relaxed) == 0
    }

    /// Who it is, and when, for an event that begins now.
    #[inline(always)]
    pub fn context(&self, shared: &Shared) -> Context {
        let slot = self.slot();
        let mut epoch = Epoch(shared.sandbox(slot).epoch.load(Relaxed));
        if epoch.phase() == PhaseCode::TEARDOWN && self.traits.get().has(Traits::UNTRUSTED) {
            epoch = Epoch::new(PhaseCode::WORKLOAD, 0);
        } else if self.traits.get().has(Traits::SETS_UP) {
            epoch = Epoch::new(PhaseCode::SETUP, 0);
        }
        Context::new(slot, self.role.get(), epoch, self.filter.get() != Address::NULL)
    }

    /// Call it where the task can be inside no hook. Any that it seems to be in returned unseen.
    #[inline(always)]
    pub fn expect_no_hook(&self, shared: &Shared) {
        if self.hook_depth.get() != 0 {
            self.hook_depth.set(0);
            lose(shared, self.slot(), Loss::HookReturn);
        }
    }
}

/// Removes the hash map's entry at a task's address, if there is one.
///
/// It is exported so that the verifier checks it once, rather than at each call.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn forget(task: u64) -> u32 {
    if let Some(slot) = hashed(Task::at(Address(task))).map(|member| member.charged_slot.get())
        && HASHED_MEMBERS.remove(Address(task)).is_ok()
        && let Some(shared) = shared::always()
    {
        shared.budget(slot, Resource::TASKS).give_back(1);
    }
    // The verifier wants a result from every exported function.
    0
}

#[inline(always)]
fn count_out(sandbox: &SandboxState) {
    sandbox.last_left_at.store(now(), Relaxed);
    sandbox.left.fetch_add(1, SeqCst);
}
