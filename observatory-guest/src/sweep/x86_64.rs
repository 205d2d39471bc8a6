//! Makes one call of the sweep on x86, with neither the C library nor the heap.

use std::arch::asm;

use observatory_common::protocol::sweep::{Call, Entry};

use super::Memory;

/// Ends a new process before it touches the stack, which it may share with its parent.
macro_rules! end_if_new {
    () => {
        "test r12, r12; jz 2f; test eax, eax; jnz 2f; mov eax, 60; xor edi, edi; syscall; ud2; 2:"
    };
}

/// # Safety
/// The call must not write to memory that Rust uses, or unmap it.
pub unsafe fn make(call: &Call, [a, b, c, d, e, f]: [i64; 6], _: &Memory) -> i64 {
    let (mut result, forks) = (i64::from(call.number), u64::from(call.forks));
    // SAFETY: every register that the kernel changes is declared or restored. The caller vouches for the rest.
    unsafe {
        match call.entry {
            Entry::Native => asm!(
                "syscall", end_if_new!(),
                inout("rax") result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e,
                in("r9") f, in("r12") forks, out("rcx") _, out("r11") _,
            ),
            // The compiler keeps rbx and rbp for itself.
            Entry::Compat => asm!(
                "push rbx; push rbp; mov rbx, r8; mov rbp, r9; int 0x80", end_if_new!(), "pop rbp; pop rbx",
                inout("rax") result, inout("r8") a => _, inout("rcx") b => _, in("rdx") c, in("rsi") d,
                in("rdi") e, inout("r9") f => _, in("r12") forks, out("r10") _, out("r11") _,
            ),
        }
    }
    result
}

pub fn exit() -> ! {
    // SAFETY: it ends the process.
    unsafe {
        asm!("syscall", "ud2", in("rax") libc::SYS_exit_group, in("rdi") 0, options(noreturn))
    }
}
