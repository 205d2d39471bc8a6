//! What the kernel programs know about particular syscalls.

use observatory_common::kernel::{
    AbiCode, Event, Shared,
    arch::{IS_ARM, by_arch},
};

use crate::kernel::{Task, UserAddress};

pub const EXECVE: Event = Event::syscall(AbiCode::NATIVE, by_arch(59, 221));
pub const IOCTL: Event = Event::syscall(AbiCode::NATIVE, by_arch(16, 29));

/// What `rt_sigreturn` leaves as the syscall number, and so does a call that its tracer cancels.
pub const NO_SYSCALL: u32 = u32::MAX;

/// Whether a tracer has cancelled the call, or the task was killed while it waited for one. x86 skips
/// seccomp and `sys_enter` for a killed task, and Arm goes through both with no number.
#[inline(always)]
pub fn is_cancelled(task: Task, number: u32) -> bool {
    IS_ARM && number == NO_SYSCALL && task.is_traced()
}

/// `open`, `creat`, `openat`, `open_by_handle_at` and `openat2`.
#[inline(always)]
pub fn opens_a_file(event: Event) -> bool {
    match event.abi() {
        AbiCode::COMPAT if IS_ARM => matches!(event.number(), 5 | 8 | 322 | 371 | 437),
        _ if IS_ARM => matches!(event.number(), 56 | 265 | 437),
        AbiCode::COMPAT => matches!(event.number(), 5 | 8 | 295 | 342 | 437),
        _ => matches!(event.number(), 2 | 85 | 257 | 304 | 437),
    }
}

/// `execve` and `execveat`.
#[inline(always)]
pub fn is_exec(event: Event) -> bool {
    match event.abi() {
        AbiCode::COMPAT if IS_ARM => matches!(event.number(), 11 | 387),
        _ if IS_ARM => matches!(event.number(), 221 | 281),
        AbiCode::COMPAT => matches!(event.number(), 11 | 358),
        AbiCode::X32 => matches!(event.number(), 520 | 545),
        _ => matches!(event.number(), 59 | 322),
    }
}

/// The detail of the call that the task is in. `None` if it is in memory that cannot be read from here.
#[inline(always)]
pub fn detail(shared: &Shared, task: Task, event: Event) -> Option<u64> {
    let abi = event.abi();
    let spec = &shared.details[abi.table_index(event.number())];
    if spec.is_none() {
        return Some(0);
    }
    let registers = task.registers();
    let mut first = registers.arg::<0>(abi);
    if spec.indirect != 0 && first != 0 {
        // The task could change this before the kernel reads it; `task_newtask` corrects it.
        let mut bytes = [0; 8];
        UserAddress(first).copy_to(&mut bytes).then_some(())?;
        first = u64::from_ne_bytes(bytes);
    }
    Some(spec.pack([first, registers.arg::<1>(abi), registers.arg::<2>(abi)]))
}
