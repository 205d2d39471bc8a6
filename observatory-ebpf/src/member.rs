//! Which tasks are followed. Membership is kept with the task itself, so it survives daemonising,
//! reparenting, pid reuse and pid namespaces, and the kernel frees it when the task goes.

use core::{
    ptr,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use aya_ebpf::{
    bindings::{BPF_F_NO_PREALLOC, bpf_map_type::BPF_MAP_TYPE_TASK_STORAGE},
    helpers::generated::bpf_task_storage_get,
    macros::btf_map,
};
use observatory_common::kernel::{
    Context, Epoch, Identity, Key, Loss, PhaseCode, SandboxState, Shared, Traits,
};

use crate::{
    kernel::{Address, Task},
    shared::lose,
};

const CREATE: u64 = 1;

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
    /// Its next exit from a syscall may have had no entry: that of its parent's `clone`.
    pub newborn: u8,
    /// No rule has named it, so a rename may still give it a role while the guest runs.
    pub unnamed: u8,
    pub has_run_kvm: u8,
    /// Seccomp has killed it, and that has been counted.
    pub killed: u8,
    /// Its role was given for the program that it is about to run, so no rule applies to that exec.
    pub first_exec: u8,
    /// A soft interrupt is running on its stack, so what happens is not its doing.
    pub interrupted: u8,
    pub padding: u8,
    pub entered_at: u64,
    pub serial: u64,
    pub creator: u64,
    pub stack: u32,
    pub exited: AtomicU32,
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

#[btf_map]
static MEMBERS: TaskStorage = TaskStorage {
    r#type: ptr::null(),
    map_flags: ptr::null(),
    key: ptr::null(),
    value: ptr::null(),
};

#[inline(always)]
fn storage(task: Task, initial: *mut Member, flags: u64) -> Option<&'static mut Member> {
    let map = (&raw const MEMBERS).cast_mut().cast();
    // SAFETY: the result is null or a map value, which outlives the program's run. Other CPUs write
    // to it only on a rename or a snapshot, and then only whole integers.
    unsafe {
        bpf_task_storage_get(map, task.as_ptr().cast(), initial.cast(), flags)
            .cast::<Member>()
            .as_mut()
    }
}

impl Member {
    #[inline(always)]
    pub fn of(task: Task) -> Option<&'static mut Self> {
        storage(task, ptr::null_mut(), 0)
    }

    /// Starts to follow a task. `None` if it was followed already, or cannot be.
    #[inline(always)]
    pub fn enrol(shared: &Shared, task: Task, identity: Identity) -> Option<&'static mut Self> {
        let serial = shared.last_serial.fetch_add(1, Relaxed) + 1;
        // SAFETY: a `Member` is all integers.
        let zero: Self = unsafe { core::mem::zeroed() };
        let mut initial = Self { identity, serial, newborn: 1, ..zero };
        let Some(member) = storage(task, &raw mut initial, CREATE) else {
            lose(shared, Loss::Task);
            return None;
        };
        if member.serial != serial {
            return None;
        }
        shared.alive.fetch_add(1, Relaxed);
        member.sandbox(shared).alive.fetch_add(1, Relaxed);
        Some(member)
    }

    /// It no longer counts as alive.
    #[inline(always)]
    pub fn leave(&self, shared: &Shared) {
        if self.exited.swap(1, Relaxed) == 0 {
            self.sandbox(shared).alive.fetch_add(u32::MAX, Relaxed);
            shared.alive.fetch_add(u64::MAX, Relaxed);
        }
    }

    #[inline(always)]
    pub fn sandbox<'a>(&self, shared: &'a Shared) -> &'a SandboxState {
        &shared.sandboxes[usize::from(self.identity.sandbox)]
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
}
