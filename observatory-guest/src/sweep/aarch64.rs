//! Makes one call of the sweep on Arm, with neither the C library nor the heap.

use std::arch::asm;

use observatory_common::{
    arm32,
    protocol::sweep::{Call, Entry},
};

use super::{Memory, PAGE};

/// A 32-bit call returns only if no 32-bit program can be run here.
///
/// # Safety
/// The call must not write to memory that Rust uses, or unmap it.
pub unsafe fn make(call: &Call, arguments: [i64; 6], memory: &Memory) -> i64 {
    match call.entry {
        // SAFETY: the caller vouches for it.
        Entry::Native => unsafe { syscall(call.number.into(), arguments, call.forks) },
        Entry::Compat => run_as_program(call.number, arguments, memory),
    }
}

/// Replaces the process by a copy of its arguments' memory, with a program in the first page. It keeps
/// the descriptors that stay open across an exec.
#[expect(clippy::cast_possible_truncation, reason = "its registers have 32 bits")]
fn run_as_program(number: u32, arguments: [i64; 6], memory: &Memory) -> i64 {
    const EXIT_GROUP: arm32::Call = [0, 0, 0, 0, 0, 0, 248];
    let (start, bytes) = (memory.pages.as_ptr(), (memory.used * PAGE) as u32);
    let [a, b, c, d, e, f] = arguments.map(|it| it as u32);
    let (empty, flags) = (c"".as_ptr() as i64, libc::AT_EMPTY_PATH.into());
    let list = [empty, 0];
    // SAFETY: the program fits into the first page, which nothing else uses. The calls only read memory.
    unsafe {
        start.cast::<[u32; _]>().write(arm32::start(start as u32, bytes));
        let calls = start.add(arm32::CALLS_OFFSET as usize);
        calls.cast::<[arm32::Call; 2]>().write([[a, b, c, d, e, f, number], EXIT_GROUP]);
        let file =
            syscall(libc::SYS_memfd_create, [empty, libc::MFD_CLOEXEC.into(), 0, 0, 0, 0], false);
        syscall(libc::SYS_write, [file, start as i64, bytes.into(), 0, 0, 0], false);
        syscall(libc::SYS_execveat, [file, empty, list.as_ptr() as i64, 0, flags, 0], false)
    }
}

/// If it `forks`, the new process ends before it touches the stack, which it may share with its parent.
unsafe fn syscall(number: i64, [mut result, b, c, d, e, f]: [i64; 6], forks: bool) -> i64 {
    // SAFETY: the kernel changes only x0. The caller vouches for the rest.
    unsafe {
        asm!(
            "svc 0", "cbz x9, 2f", "cbnz x0, 2f", "mov x8, {exit}", "svc 0", "2:",
            exit = const libc::SYS_exit,
            inout("x0") result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            in("x8") number, in("x9") u64::from(forks),
        );
    }
    result
}

pub fn exit() -> ! {
    // SAFETY: it ends the process.
    unsafe { asm!("svc 0", "udf 0", in("x8") libc::SYS_exit_group, in("x0") 0, options(noreturn)) }
}
