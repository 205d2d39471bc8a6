//! Syscall names on the three x86 ABIs. x32 numbers are given without their marker, bit 30.

use std::{collections::BTreeMap, sync::LazyLock};

use crate::model::{Abi, text::Text};

/// Calls newer than the `syscalls` crate. They have one number on every ABI.
const RECENT: [(u32, &str); 2] = [(470, "listns"), (471, "rseq_slice_yield")];

/// x32 has its own versions of these, numbered from 512, and lacks the 64-bit ones.
const X32_OWN: &str = "rt_sigaction rt_sigreturn ioctl readv writev recvfrom sendmsg recvmsg execve \
    ptrace rt_sigpending rt_sigtimedwait rt_sigqueueinfo sigaltstack timer_create mq_notify \
    kexec_load waitid set_robust_list get_robust_list vmsplice move_pages preadv pwritev \
    rt_tgsigqueueinfo recvmmsg sendmmsg process_vm_readv process_vm_writev setsockopt getsockopt \
    io_setup io_submit execveat preadv2 pwritev2";
const X32_LACKS: &str = "_sysctl create_module epoll_ctl_old epoll_wait_old get_kernel_syms \
    get_thread_area nfsservctl query_module set_thread_area uselib vserver";

type Numbers = BTreeMap<u32, &'static str>;

macro_rules! from_crate {
    ($arch:ident) => {
        // The crate's own iterator leaves out the last call.
        (0..1024u32)
            .filter_map(|nr| {
                Some((
                    nr,
                    syscalls::$arch::Sysno::new(nr as usize)?.name().trim_start_matches("r#"),
                ))
            })
            .chain(RECENT)
            .collect()
    };
}

static X86_64: LazyLock<Numbers> = LazyLock::new(|| from_crate!(x86_64));
static I386: LazyLock<Numbers> = LazyLock::new(|| from_crate!(x86));
static X32: LazyLock<Numbers> = LazyLock::new(|| {
    let shared =
        |name: &str| !X32_OWN.split(' ').chain(X32_LACKS.split(' ')).any(|other| other == name);
    syscalls(Abi::X86_64)
        .filter(|(_, name)| shared(name))
        .chain((512..).zip(X32_OWN.split(' ')))
        .collect()
});

fn numbers(abi: Abi) -> &'static Numbers {
    match abi {
        Abi::X86_64 => &X86_64,
        Abi::I386 => &I386,
        Abi::X32 => &X32,
    }
}

/// Every named call of an ABI, by rising number.
pub fn syscalls(abi: Abi) -> impl Iterator<Item = (u32, &'static str)> {
    numbers(abi).iter().map(|(&nr, &name)| (nr, name))
}

/// The call's name, or `syscall_N`.
pub fn syscall(abi: Abi, nr: u32) -> Text {
    numbers(abi).get(&nr).map_or_else(|| format!("syscall_{nr}").into(), |&name| name.into())
}

/// The inverse of [`syscall`].
pub fn syscall_number(abi: Abi, name: &str) -> Option<u32> {
    let known = syscalls(abi).find(|(_, known)| *known == name).map(|(nr, _)| nr);
    known.or_else(|| name.strip_prefix("syscall_")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_means_another_call_on_each_abi() {
        assert_eq!(syscall(Abi::X86_64, 20), "writev");
        assert_eq!(syscall(Abi::I386, 20), "getpid");
        assert_eq!(syscall(Abi::X32, 20), "syscall_20");
        assert_eq!(syscall_number(Abi::X32, "writev"), Some(516));
        assert_eq!(syscall_number(Abi::X32, "pwritev2"), Some(547));
        assert_eq!(syscall_number(Abi::X86_64, "syscall_999"), Some(999));
    }
}
