//! The trial's seccomp layer: a deny list that an operator could add without knowing the runtime.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use nix::errno::Errno;
use serde_json::{Value, json};

use crate::arch::{ARCH, FIRST_FOREIGN_SYSCALL};

/// Calls that change the host as a whole, or open much of its kernel.
const DENIED: [&str; 18] = [
    "acct",
    "add_key",
    "bpf",
    "delete_module",
    "finit_module",
    "init_module",
    "kexec_file_load",
    "kexec_load",
    "keyctl",
    "mount",
    "open_by_handle_at",
    "perf_event_open",
    "quotactl",
    "reboot",
    "request_key",
    "setns",
    "swapoff",
    "swapon",
];

pub(crate) fn oci() -> Value {
    json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [{"names": DENIED, "action": "SCMP_ACT_ERRNO"}],
    })
}

/// The same list as a program. Other ABIs are refused whole.
pub(crate) fn program() -> Vec<sock_filter> {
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
    let numbers = DENIED.iter().filter_map(|name| native.syscall_number(name));
    program.extend(numbers.flat_map(|number| refuse_if(BPF_JEQ, number)));
    program.push(op(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0, 0));
    program
}

/// It does not set `no_new_privs`, which is a layer of its own; so it needs `CAP_SYS_ADMIN`.
pub(crate) fn install(program: &[sock_filter]) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(|_| Errno::E2BIG)?;
    let whole = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `whole` points to `len` instructions, which the kernel only reads.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const whole) })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_refuses_the_listed_calls_and_no_other() {
        assert_eq!(program().len(), 7 + 2 * DENIED.len());
        let on_a_spare_thread = || {
            // SAFETY: neither call takes a pointer, and descriptor -1 joins nothing.
            let call = |number| Errno::result(unsafe { libc::syscall(number, -1, 0) });
            assert_eq!(call(libc::SYS_setns), Err(Errno::EBADF));
            nix::sys::prctl::set_no_new_privs().unwrap();
            install(&program()).unwrap();
            assert_eq!(call(libc::SYS_setns), Err(Errno::EPERM));
            assert_eq!(call(libc::SYS_close), Err(Errno::EBADF));
        };
        std::thread::spawn(on_a_spare_thread).join().unwrap();
    }
}
