//! Calls that somebody answers in the kernel's place: a supervisor, a tracer or the process itself.

use std::{
    sync::{
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
};

use libc::*;
use nix::sys::wait::waitpid;
use observatory_core::model::Mode;

use crate::support::{
    Trial,
    arch::{IS_ARM, by_arch},
    expect::{assert_calls, record, syscalls},
    raw,
    raw::{address, call, fails},
    subject,
};

const PTRACE_SYSEMU: c_uint = 31;
const NOTIF_RECV: i64 = 0xc050_2100;
const NOTIF_SEND: i64 = 0xc018_2101;
const SET_SYSCALL_USER_DISPATCH: i64 = 59;

pub fn tests() -> Vec<Trial> {
    trials![
        a_supervisors_answer_is_a_refusal_unless_it_lets_the_call_run,
        ptrace_emulation_and_user_dispatch_are_not_blamed_on_seccomp,
    ]
}

pub fn be_supervised(_: &[String]) {
    let (send, receive) = mpsc::channel();
    let supervised = thread::spawn(move || {
        let filter = raw::filter(&[(SYS_getpgid, SECCOMP_RET_USER_NOTIF)]);
        send.send(raw::install(&filter, SECCOMP_FILTER_FLAG_NEW_LISTENER)).unwrap();
        assert_eq!(call(SYS_getpgid, &[]), 4242);
        assert_eq!(call(SYS_getpgid, &[]), fails(EROFS));
        assert_eq!(call(SYS_getpgid, &[-1]), fails(ESRCH));
    });
    let listener = receive.recv().unwrap();
    let let_it_run = SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().unwrap();
    for (val, error, flags) in [(4242, 0, 0), (0, -EROFS, 0), (0, 0, let_it_run)] {
        // A `seccomp_notif`, which starts with its id.
        let mut request = [0u64; 10];
        assert_eq!(call(SYS_ioctl, &[listener, NOTIF_RECV, address(&raw mut request)]), 0);
        let answer = seccomp_notif_resp { id: request[0], val, error, flags };
        assert_eq!(call(SYS_ioctl, &[listener, NOTIF_SEND, address(&answer)]), 0);
    }
    supervised.join().unwrap();
}

fn a_supervisors_answer_is_a_refusal_unless_it_lets_the_call_run() {
    let (_, run) = record(Mode::Default, &subject("supervised", &[]));
    assert_calls(&run, "getpgid", &[("refused notify", 2), ("error ESRCH", 1)]);
}

/// The filter would refuse both kinds of call, but the kernel never gets as far as asking it.
pub fn be_emulated(_: &[String]) {
    raw::confine(&[(SYS_getpgid, raw::errno(EPERM)), (SYS_getsid, SECCOMP_RET_TRAP)]);
    let tracee = raw::child(|| {
        let own = call(SYS_getpid, &[]);
        call(SYS_ptrace, &[PTRACE_TRACEME.into()]);
        call(SYS_kill, &[own, SIGSTOP.into()]);
        // The result's register stays as it was.
        (0..3).for_each(|_| assert_eq!(call(SYS_getpgid, &[]), by_arch(fails(ENOSYS), 0)));
    });
    for request in [PTRACE_SYSEMU, PTRACE_SYSEMU, PTRACE_SYSEMU, PTRACE_CONT] {
        waitpid(tracee, None).unwrap();
        assert_eq!(call(SYS_ptrace, &[request.into(), tracee.as_raw().into()]), 0);
    }
    assert_eq!(raw::wait(tracee), 0);

    // Debian's kernels for Arm have no syscall user dispatch.
    if !IS_ARM {
        dispatch_one_call();
    }
    raw::getppid(1);
}

fn dispatch_one_call() {
    static BLOCKED: AtomicBool = AtomicBool::new(false);
    extern "C" fn unblock(_: c_int) {
        BLOCKED.store(false, SeqCst);
    }
    // SAFETY: the handler only stores to an atomic.
    unsafe { signal(SIGSYS, unblock as *const () as usize) };
    assert_eq!(call(SYS_prctl, &[SET_SYSCALL_USER_DISPATCH, 1, 0, 0, address(&BLOCKED)]), 0);
    BLOCKED.store(true, SeqCst);
    call(SYS_getsid, &[]);
    assert!(!BLOCKED.load(SeqCst));
}

fn ptrace_emulation_and_user_dispatch_are_not_blamed_on_seccomp() {
    let (_, run) = record(Mode::Default, &subject("emulated", &[]));
    assert_calls(&run, "getpgid", &[("intercepted", 3)]);
    // A dispatched call passes neither tracepoint.
    assert_calls(&run, "getsid", &[]);
    assert_calls(&run, "getppid", &[("ok", 1)]);
    assert!(run.refusals.is_empty() && syscalls(&run).all(|(row, _)| row.action.is_none()));
}
