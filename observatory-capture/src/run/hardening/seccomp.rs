//! The trial's seccomp layer: a deny list that an operator could add without knowing the runtime.

use libc::sock_filter;
use serde_json::{Value, json};

use crate::host::seccomp;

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

/// The same list as a program.
pub(crate) fn program() -> Vec<sock_filter> {
    seccomp::refusing(&DENIED)
}

#[cfg(test)]
mod tests {
    use nix::errno::Errno;

    use super::*;

    #[test]
    fn the_kernel_refuses_the_listed_calls_and_no_other() {
        assert_eq!(program().len(), 7 + 2 * DENIED.len());
        let on_a_spare_thread = || {
            // SAFETY: neither call takes a pointer, and descriptor -1 joins nothing.
            let call = |number| Errno::result(unsafe { libc::syscall(number, -1, 0) });
            assert_eq!(call(libc::SYS_setns), Err(Errno::EBADF));
            nix::sys::prctl::set_no_new_privs().unwrap();
            seccomp::install(&program()).unwrap();
            assert_eq!(call(libc::SYS_setns), Err(Errno::EPERM));
            assert_eq!(call(libc::SYS_close), Err(Errno::EBADF));
        };
        std::thread::spawn(on_a_spare_thread).join().unwrap();
    }
}
