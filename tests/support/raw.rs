//! What subjects are made of: syscalls with every register under our control, filters and children.

use std::{os::unix::thread::JoinHandleExt, ptr, thread};

use libc::*;
use nix::{
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, Pid, fork},
};
use observatory_core::model::Instruction;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::arch::{IS_ARM, SECCOMPILER_ARCH};
pub use super::arch::{call, call_32_bit};

/// For the upper half of a register whose argument has 32 bits.
pub const NOISE: i64 = 0x5a5a_5a5a << 32;

/// What a call returns that fails with this errno.
pub fn fails(errno: c_int) -> i64 {
    -i64::from(errno)
}

/// What a call with no arguments returns after a trap, which puts back the result's register.
pub fn trapped(number: i64) -> i64 {
    if IS_ARM { 0 } else { number }
}

/// A fork with no C library in between.
pub fn bare_fork() -> i64 {
    call(SYS_clone, &[SIGCHLD.into()])
}

pub fn address<T: ?Sized>(pointer: *const T) -> i64 {
    pointer.cast::<u8>().expose_provenance().try_into().unwrap()
}

/// Maps a file for reading and writing, or with a negative `fd` fresh memory.
pub fn map(fd: i32, bytes: usize, offset: u32) -> *mut u8 {
    let flags = libc::MAP_SHARED | if fd < 0 { libc::MAP_ANONYMOUS } else { 0 };
    // SAFETY: the kernel picks a free address.
    let start = unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            bytes,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            fd,
            offset.into(),
        )
    };
    assert_ne!(start, libc::MAP_FAILED);
    start.cast()
}

/// The marker of most tests: neither libc nor Rust makes this call unasked.
pub fn getppid(times: u64) {
    for _ in 0..times {
        call(SYS_getppid, &[]);
    }
}

/// Names the calling thread.
pub fn rename(name: &[u8]) {
    let name = [name, b"\0"].concat();
    assert_eq!(call(SYS_prctl, &[PR_SET_NAME.into(), address(name.as_ptr())]), 0);
}

/// Gives a signal a handler that does nothing.
pub fn handle(number: c_int) {
    extern "C" fn nothing(_: c_int) {}
    // SAFETY: the handler touches nothing.
    unsafe { signal(number, nothing as *const () as usize) };
}

/// The action that refuses a call with this errno.
pub fn errno(number: c_int) -> u32 {
    SECCOMP_RET_ERRNO | number.cast_unsigned()
}

/// A filter that takes these actions on these numbers, in any ABI, and allows the rest.
pub fn filter(rules: &[(i64, u32)]) -> Vec<Instruction> {
    let instruction =
        |code: u32, k, jf| Instruction { code: code.try_into().unwrap(), jt: 0, jf, k };
    let mut program = vec![instruction(BPF_LD | BPF_ABS, 0, 0)];
    for &(number, action) in rules {
        program.push(instruction(BPF_JMP | BPF_JEQ, number.try_into().unwrap(), 1));
        program.push(instruction(BPF_RET, action, 0));
    }
    program.push(instruction(BPF_RET, SECCOMP_RET_ALLOW, 0));
    program
}

/// Installs a filter. It returns the listener's descriptor, if `flags` ask for one.
pub fn install(program: &[Instruction], flags: c_ulong) -> i64 {
    let mut code: Vec<_> =
        program.iter().map(|i| sock_filter { code: i.code, jt: i.jt, jf: i.jf, k: i.k }).collect();
    let program = sock_fprog { len: code.len().try_into().unwrap(), filter: code.as_mut_ptr() };
    let args = [SECCOMP_SET_MODE_FILTER.into(), flags.cast_signed(), address(&program)];
    let result = call(SYS_seccomp, &args);
    assert!(result >= 0, "the kernel refused the filter: {result}");
    result
}

pub fn confine(rules: &[(i64, u32)]) {
    install(&filter(rules), 0);
}

/// Refuses `calls` with a filter as real programs make it: it checks the ABI, and sets no_new_privs.
pub fn refuse(calls: &[i64], action: SeccompAction) {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, action, SECCOMPILER_ARCH);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Runs `work` in a new process, which makes no call before it, and only `exit_group` after it.
pub fn child(work: impl FnOnce()) -> Pid {
    // SAFETY: subjects fork only while they have one thread.
    match unsafe { fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            work();
            call(SYS_exit_group, &[0]);
            unreachable!("exit_group returned")
        }
    }
}

/// Waits for a child's end, and returns its status as a shell gives it.
pub fn wait(child: Pid) -> i32 {
    match waitpid(child, None).unwrap() {
        WaitStatus::Exited(_, status) => status,
        WaitStatus::Signaled(_, signal, _) => 128 + signal as i32,
        other => panic!("the child has not ended: {other:?}"),
    }
}

/// Runs `work` in a new thread and waits for its end, even if seccomp kills it.
pub fn in_doomed_thread(work: fn()) {
    let thread = thread::spawn(work).into_pthread_t();
    // SAFETY: the thread is ours, and has been neither joined nor detached.
    unsafe { pthread_join(thread, ptr::null_mut()) };
}
