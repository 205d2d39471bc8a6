//! Asks the real kernel what a stack of filters does with a call, without letting the call run.
//!
//! The oldest filter answers "hand it to the tracer" to everything. That is the mildest refusal, so
//! any other shows through, and with no tracer it gives ENOSYS. The oracle's own calls carry a
//! password in their sixth argument, which every filter lets pass.

use std::{arch::naked_asm, mem::offset_of, num::NonZeroUsize, ptr, slice};

use libc::*;
use nix::{
    sys::{
        mman::{MapFlags, ProtFlags, mmap_anonymous, munmap},
        wait::{WaitStatus, waitpid},
    },
    unistd::{ForkResult, fork},
};
use observatory_core::{
    analysis::seccomp::{Call, Verdict},
    model::{Abi, Action, FilterStack, Instruction},
};

pub const PASSWORD: u32 = 0x5ecc_ba55;
/// ENOSYS: what a call returns that no filter but the oldest refused.
pub const NOT_RUN: Verdict = Verdict::Errno(38);

const RETURNED: u64 = 1;
const TRAPPED: u64 = 2;

pub fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> Instruction {
    Instruction { code: code.try_into().unwrap(), jt, jf, k }
}

/// `body`, after a check for the password. It starts with A at 0, as a whole filter does.
pub fn with_password(body: &[Instruction]) -> Vec<Instruction> {
    let check = [
        instruction(BPF_LD | BPF_ABS, 16 + 5 * 8, 0, 0),
        instruction(BPF_JMP | BPF_JEQ, PASSWORD, 0, 1),
        instruction(BPF_RET, SECCOMP_RET_ALLOW, 0, 0),
        instruction(BPF_LD | BPF_IMM, 0, 0, 0),
    ];
    [&check, body].concat()
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Trial {
    is_i386: u64,
    number: u64,
    args: [u64; 6],
    address: u64,
    result: i64,
    ending: u64,
    process_survived: u64,
}

/// Sets each call's address and gives its verdict, or `None` if the kernel rejects a filter.
pub fn ask(stack: &FilterStack, calls: &mut [Call]) -> Option<Vec<Verdict>> {
    let guard = with_password(&[instruction(BPF_RET, SECCOMP_RET_TRACE, 0, 0)]);
    let convert = |i: &Instruction| sock_filter { code: i.code, jt: i.jt, jf: i.jf, k: i.k };
    let oldest_first = [&guard[..]].into_iter().chain(stack.0.iter().rev().map(|code| &**code));
    let filters: Vec<Vec<_>> =
        oldest_first.map(|code| code.iter().map(convert).collect()).collect();

    let size = NonZeroUsize::new(size_of::<Trial>() * calls.len().max(1)).unwrap();
    let writable = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: a new mapping overlaps nothing.
    let memory = unsafe { mmap_anonymous(None, size, writable, MapFlags::MAP_SHARED) }.unwrap();
    // SAFETY: it is aligned, large enough and zeroed, and all zeroes is a valid `Trial`.
    let trials = unsafe { slice::from_raw_parts_mut(memory.cast().as_ptr(), calls.len()) };
    for (trial, call) in trials.iter_mut().zip(&*calls) {
        // Recent kernels let these two past every filter.
        assert!(
            !matches!(call.number, 335 | 336) && call.args[5] & 0xffff_ffff != u64::from(PASSWORD)
        );
        let number = u64::from(call.number) | u64::from(call.abi == Abi::X32) << 30;
        let is_i386 = (call.abi == Abi::I386).into();
        *trial = Trial { is_i386, number, args: call.args, ..Trial::default() };
    }

    // SAFETY: the child makes only syscalls, and takes no lock.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        try_in_child(&filters, trials)
    };
    let accepted = match waitpid(child, None).unwrap() {
        WaitStatus::Exited(_, 0) => true,
        WaitStatus::Exited(_, EINVAL) => false,
        other => panic!("the oracle ended with {other:?}"),
    };
    let read = |(trial, call): (&Trial, &mut Call)| {
        // SAFETY: the reference is valid. Another process wrote there, unknown to the compiler.
        let trial = unsafe { ptr::read_volatile(trial) };
        call.address = trial.address;
        match (trial.ending, trial.process_survived) {
            (RETURNED, _) => Verdict::Errno((-trial.result).try_into().unwrap()),
            (TRAPPED, _) => Verdict::Refused(Action::Trap),
            (_, 0) => Verdict::Refused(Action::KillProcess),
            _ => Verdict::Refused(Action::KillThread),
        }
    };
    let verdicts = accepted.then(|| trials.iter().zip(calls).map(read).collect());
    // SAFETY: `trials` is not used again.
    unsafe { munmap(memory, size.get()) }.unwrap();
    verdicts
}

fn try_in_child(filters: &[Vec<sock_filter>], trials: &mut [Trial]) -> ! {
    let password = u64::from(PASSWORD);
    // SAFETY: each call gets valid pointers, and the process ends here.
    unsafe {
        let exit = |status: c_int| -> ! {
            syscall(SYS_exit_group, status, 0, 0, 0, 0, password);
            std::process::abort()
        };
        syscall(SYS_close_range, 3, u32::MAX, 0);
        prctl(PR_SET_DUMPABLE, 0u64);
        prctl(PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64);
        signal(SIGSYS, on_trap as *const () as usize);
        for filter in filters {
            let len = u16::try_from(filter.len()).unwrap_or(0);
            let program = sock_fprog { len, filter: filter.as_ptr().cast_mut() };
            if syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program, 0, 0, password) != 0 {
                exit(*__errno_location());
            }
        }
        for trial in trials {
            if syscall(SYS_wait4, try_in_thread(trial), 0u64, 0, 0u64, 0, password) <= 0 {
                exit(ECHILD);
            }
        }
        exit(0)
    }
}

/// Makes the call in the second thread of a new process, and gives that process's id.
///
/// Both share the caller's memory and stack. Each waits for the one that it made, as with `vfork`.
#[unsafe(naked)]
unsafe extern "C" fn try_in_thread(trial: *mut Trial) -> i64 {
    naked_asm!(
        "push r12", "mov r12, rdi", "mov r9d, {password}", "xor esi, esi",
        "mov edi, {process}", "mov eax, {clone}", "syscall",
        "test rax, rax", "jz 2f", "pop r12", "ret",
        // The new process.
        "2: mov edi, {thread}", "mov eax, {clone}", "syscall",
        "test rax, rax", "jz 3f", "mov qword ptr [r12 + {survived}], 1", "jmp 7f",
        // Its second thread.
        "3: mov rax, [r12 + {number}]", "mov rdx, [r12 + {args} + 16]",
        "cmp qword ptr [r12 + {is_i386}], 0", "jne 4f",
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
        is_i386 = const offset_of!(Trial, is_i386),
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
unsafe extern "C" fn on_trap() {
    naked_asm!(
        "mov qword ptr [r12 + {ending}], {trapped}",
        "mov r9d, {password}", "xor edi, edi", "mov eax, {exit}", "syscall",
        ending = const offset_of!(Trial, ending),
        trapped = const TRAPPED,
        password = const PASSWORD,
        exit = const SYS_exit,
    )
}
