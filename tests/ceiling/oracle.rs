//! Asks the real kernel what a stack of filters does with a call, without letting the call run.
//!
//! The oldest filter answers "hand it to the tracer" to everything. That is the mildest refusal, so
//! any other shows through, and with no tracer it gives ENOSYS. The oracle's own calls carry a
//! password in their sixth argument, which every filter lets pass.

#[cfg_attr(target_arch = "aarch64", path = "oracle/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "oracle/x86_64.rs")]
mod arch;

use std::{num::NonZeroUsize, ptr, slice};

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
pub struct Trial {
    is_32_bit: u64,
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
        let is_32_bit = (call.abi == Abi::I386).into();
        *trial = Trial { is_32_bit, number, args: call.args, ..Trial::default() };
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
        #[cfg(target_arch = "aarch64")]
        if call.abi == Abi::Arm {
            return arch::ask_in_32_bits(&filters, call);
        }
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

fn exit(status: c_int) -> ! {
    // SAFETY: it ends the process.
    unsafe { syscall(SYS_exit_group, status, 0, 0, 0, 0, u64::from(PASSWORD)) };
    std::process::abort()
}

/// Exits with the errno if the kernel rejects one.
fn install(filters: &[Vec<sock_filter>]) {
    // SAFETY: each call gets valid pointers.
    unsafe {
        prctl(PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64);
        for filter in filters {
            let len = u16::try_from(filter.len()).unwrap_or(0);
            let program = sock_fprog { len, filter: filter.as_ptr().cast_mut() };
            if syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program, 0, 0, u64::from(PASSWORD))
                != 0
            {
                exit(*__errno_location());
            }
        }
    }
}

fn try_in_child(filters: &[Vec<sock_filter>], trials: &mut [Trial]) -> ! {
    // SAFETY: each call gets valid pointers, and the process ends here.
    unsafe {
        syscall(SYS_close_range, 3, u32::MAX, 0);
        prctl(PR_SET_DUMPABLE, 0u64);
        signal(SIGSYS, arch::on_trap as *const () as usize);
        install(filters);
        for trial in trials {
            if syscall(SYS_wait4, arch::try_in_thread(trial), 0u64, 0, 0u64, 0, u64::from(PASSWORD))
                <= 0
            {
                exit(ECHILD);
            }
        }
    }
    exit(0)
}
