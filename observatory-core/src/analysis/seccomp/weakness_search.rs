//! Looks for each kind of [`Weakness`] in a ceiling. The other ABIs that it tries are those of x86.

use strum::VariantArray;

use super::{Access, Ceiling, SyscallRule, Weakness};
use crate::model::{Abi, names::detail, text::Text};

/// The syscalls whose work an io_uring operation can do.
const IO_URING_CAN: &str = "accept accept4 bind close connect epoll_ctl epoll_wait fadvise64 \
    fallocate fdatasync fgetxattr fsetxattr fsync ftruncate futex futex_wait futex_waitv futex_wake \
    getsockopt getxattr link linkat listen madvise mkdir mkdirat open openat openat2 pipe pipe2 \
    pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readv recvfrom recvmsg rename renameat \
    renameat2 rmdir sendmsg sendto setsockopt setxattr shutdown socket splice statx symlink \
    symlinkat sync_file_range tee unlink unlinkat waitid write writev";

/// i386's calls that stand for several others, whose arguments they take from memory.
const MULTIPLEXERS: [&str; 2] = ["socketcall", "ipc"];

/// Whether an io_uring operation does this call's work, unseen by any filter.
pub(crate) fn io_uring_can(name: &str) -> bool {
    IO_URING_CAN.split_whitespace().any(|call| call == name)
}

impl Ceiling {
    pub fn weaknesses(&self) -> &[Weakness] {
        self.weaknesses.get_or_init(|| find(self))
    }
}

fn find(ceiling: &Ceiling) -> Vec<Weakness> {
    let restricted = |is_weak: &dyn Fn(&str, &SyscallRule) -> bool| -> Vec<Text> {
        let calls = ceiling.calls(Abi::X86_64).iter();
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
    let has_io_uring = Abi::VARIANTS.iter().any(|&abi| admits(abi, "io_uring_setup", None));
    let multiplexed: Vec<String> = MULTIPLEXERS
        .iter()
        .filter_map(|&call| Some((call, detail::of(call)?.fields.first()?)))
        .flat_map(|(call, field)| field.known(0).map(move |(_, operation)| (call, operation)))
        .filter(|&(call, operation)| admits(Abi::I386, call, Some(operation)))
        .map(|(_, operation)| operation.trim_start_matches("SYS_").to_lowercase())
        .collect();
    let mut all = vec![
        match ceiling.ignores_architecture() {
            true => Weakness::NoArchitectureGuard(wider_on(Abi::I386)),
            false => Weakness::WiderOnI386(wider_on(Abi::I386)),
        },
        Weakness::NoX32Guard(wider_on(Abi::X32)),
        Weakness::IoUring(restricted(&|name, _| has_io_uring && io_uring_can(name))),
        Weakness::Multiplexer(restricted(&|name, _| multiplexed.iter().any(|call| call == name))),
        Weakness::UpperHalf(restricted(&|_, rule| rule.fooled_by_upper_half)),
        Weakness::Delegated(restricted(&|_, rule| rule.verdicts.some_delegated)),
    ];
    all.retain(|weakness| !weakness.calls().is_empty());
    all
}
