//! Makes the oracle's calls on x86.

use std::{arch::naked_asm, mem::offset_of};

use libc::*;

use super::{PASSWORD, RETURNED, TRAPPED, Trial};

/// Makes the call in the second thread of a new process, and gives that process's id.
///
/// Both share the caller's memory and stack. Each waits for the one that it made, as with `vfork`.
#[unsafe(naked)]
pub unsafe extern "C" fn try_in_thread(trial: *mut Trial) -> i64 {
    naked_asm!(
        "push r12", "mov r12, rdi", "mov r9d, {password}", "xor esi, esi",
        "mov edi, {process}", "mov eax, {clone}", "syscall",
        "test rax, rax", "jz 2f", "pop r12", "ret",
        // The new process.
        "2: mov edi, {thread}", "mov eax, {clone}", "syscall",
        "test rax, rax", "jz 3f", "mov qword ptr [r12 + {survived}], 1", "jmp 7f",
        // Its second thread.
        "3: mov rax, [r12 + {number}]", "mov rdx, [r12 + {args} + 16]",
        "cmp qword ptr [r12 + {is_32_bit}], 0", "jne 4f",
        "lea rcx, [rip + 5f]", "mov [r12 + {address}], rcx",
        "mov rdi, [r12 + {args}]", "mov rsi, [r12 + {args} + 8]", "mov r10, [r12 + {args} + 24]",
        "mov r8, [r12 + {args} + 32]", "mov r9, [r12 + {args} + 40]", "syscall",
        "5: jmp 6f",
        "4: lea rcx, [rip + 6f]", "mov [r12 + {address}], rcx",
        "mov rbx, [r12 + {args}]", "mov rcx, [r12 + {args} + 8]", "mov rsi, [r12 + {args} + 24]",
        "mov rdi, [r12 + {args} + 32]", "mov rbp, [r12 + {args} + 40]", "int 0x80",
        "6: cdqe", "mov [r12 + {result}], rax", "mov qword ptr [r12 + {ending}], {returned}",
        "7: mov r9d, {password}", "xor edi, edi", "mov eax, {exit}", "syscall",
        password = const PASSWORD,
        process = const CLONE_VM | CLONE_VFORK | SIGCHLD,
        thread = const CLONE_VM | CLONE_VFORK | CLONE_THREAD | CLONE_SIGHAND,
        clone = const SYS_clone,
        exit = const SYS_exit,
        returned = const RETURNED,
        is_32_bit = const offset_of!(Trial, is_32_bit),
        number = const offset_of!(Trial, number),
        args = const offset_of!(Trial, args),
        address = const offset_of!(Trial, address),
        result = const offset_of!(Trial, result),
        ending = const offset_of!(Trial, ending),
        survived = const offset_of!(Trial, process_survived),
    )
}

/// Notes the trap and ends the thread. The trial is still in r12.
#[unsafe(naked)]
pub unsafe extern "C" fn on_trap() {
    naked_asm!(
        "mov qword ptr [r12 + {ending}], {trapped}",
        "mov r9d, {password}", "xor edi, edi", "mov eax, {exit}", "syscall",
        ending = const offset_of!(Trial, ending),
        trapped = const TRAPPED,
        password = const PASSWORD,
        exit = const SYS_exit,
    )
}
