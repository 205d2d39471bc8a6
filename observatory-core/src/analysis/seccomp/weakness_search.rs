//! Looks for each kind of [`Weakness`] in a ceiling.

use super::{Access, Ceiling, SyscallRule, Weakness};
use crate::model::{Text, names::detail};

/// The syscalls whose work an io_uring operation can do.
const IO_URING_CAN: &str = "accept accept4 bind close connect epoll_ctl epoll_wait fadvise64 \
    fallocate fdatasync fgetxattr fsetxattr fsync ftruncate futex futex_wait futex_waitv futex_wake \
    getsockopt getxattr link linkat listen madvise mkdir mkdirat open openat openat2 pipe pipe2 \
    pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readv recvfrom recvmsg rename renameat \
    renameat2 rmdir sendmsg sendto setsockopt setxattr shutdown socket splice statx symlink \
    symlinkat sync_file_range tee unlink unlinkat waitid write writev";

/// Whether an io_uring operation does this call's work, unseen by any filter.
pub(crate) fn io_uring_can(name: &str) -> bool {
    IO_URING_CAN.split_whitespace().any(|call| call == name)
}

impl Ceiling {
    /// The ways to get the effect of a call that the filters refuse.
    pub fn weaknesses(&self) -> &[Weakness] {
        self.weaknesses.get_or_init(|| find(self))
    }
}

fn find(ceiling: &Ceiling) -> Vec<Weakness> {
    let (abis, native) = (ceiling.arch().abis(), ceiling.arch().native_abi());
    let restricted = |is_weak: &dyn Fn(&str, &SyscallRule) -> bool| -> Vec<Text> {
        let calls = ceiling.calls(native).iter();
        calls
            .filter(|(_, rule)| matches!(rule.access, Access::Refused | Access::Conditional))
            .filter(|(name, rule)| is_weak(name, rule))
            .map(|(name, _)| name.clone())
            .collect()
    };
    let wider_on = |abi| {
        restricted(&|name, native| {
            ceiling.calls(abi).get(name).is_some_and(|other| {
                other.access != Access::Undecided && other.access > native.access
            })
        })
    };
    let admits =
        |abi, name: &str, detail: Option<&str>| ceiling.admits(abi, name, detail) == Some(true);
    let has_io_uring = abis.iter().any(|&abi| admits(abi, "io_uring_setup", None));
    let mut multiplexed = Vec::new();
    for &abi in abis {
        for multiplexer in abi.facts().multiplexers {
            let is_open =
                |(_, operation): &(_, &str)| admits(abi, multiplexer.name, Some(operation));
            multiplexed
                .extend(detail::multiplexed(multiplexer).filter(is_open).map(|(call, _)| call));
        }
    }
    let by_abi = abis[1..].iter().map(|&abi| match abi.facts().marker {
        0 if ceiling.ignores_architecture(abi) => Weakness::NoArchitectureGuard(abi, wider_on(abi)),
        0 => Weakness::WiderOn(abi, wider_on(abi)),
        _ => Weakness::NoX32Guard(wider_on(abi)),
    });
    let others = [
        Weakness::IoUring(restricted(&|name, _| has_io_uring && io_uring_can(name))),
        Weakness::Multiplexer(restricted(&|name, _| multiplexed.iter().any(|call| call == name))),
        Weakness::UpperHalf(restricted(&|_, rule| rule.fooled_by_upper_half)),
        Weakness::Delegated(restricted(&|_, rule| rule.verdicts.some_delegated)),
    ];
    by_abi.chain(others).filter(|weakness| !weakness.calls().is_empty()).collect()
}
