//! Seccomp filters for our own threads and children.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use nix::errno::Errno;

use crate::arch::{ARCH, FIRST_FOREIGN_SYSCALL};

/// A filter that gives these calls EPERM. Other ABIs are refused whole.
pub(crate) fn refusing(calls: &[&str]) -> Vec<sock_filter> {
    const NUMBER_OFFSET: u32 = 0;
    const ARCH_OFFSET: u32 = 4;
    let native = ARCH.native_abi();
    let op = |code: u32, k, jt, jf| sock_filter { code: code.try_into().unwrap_or(0), jt, jf, k };
    let load = |offset| op(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let refuse = op(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM.cast_unsigned(), 0, 0);
    let refuse_if = |test, value| [op(BPF_JMP | test | BPF_K, value, 0, 1), refuse];

    let unless_native = op(BPF_JMP | BPF_JEQ | BPF_K, native.audit_number(), 1, 0);
    let mut program = vec![load(ARCH_OFFSET), unless_native, refuse, load(NUMBER_OFFSET)];
    program.extend(refuse_if(BPF_JGE, FIRST_FOREIGN_SYSCALL));
    let numbers = calls.iter().filter_map(|name| native.syscall_number(name));
    program.extend(numbers.flat_map(|number| refuse_if(BPF_JEQ, number)));
    program.push(op(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0));
    program
}

/// For the calling thread. It needs `no_new_privs` or `CAP_SYS_ADMIN`.
pub(crate) fn install(program: &[sock_filter]) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(|_| Errno::E2BIG)?;
    let whole = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `whole` points to `len` instructions, which the kernel only reads.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const whole) })?;
    Ok(())
}
