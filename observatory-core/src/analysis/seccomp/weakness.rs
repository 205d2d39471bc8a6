//! Ways around a filter: where it refuses something that it lets through in another form.

use std::fmt;

use strum::VariantArray;

use super::{Access, Ceiling, Rule};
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

/// The most calls that a sentence names.
const NAMED: usize = 6;

/// Each holds the native calls that are refused, wholly or in part, and can be had this way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Weakness {
    NoArchitectureGuard(Vec<Text>),
    /// The filter tells i386 apart, and is laxer with it.
    WiderOnI386(Vec<Text>),
    NoX32Guard(Vec<Text>),
    IoUring(Vec<Text>),
    Multiplexer(Vec<Text>),
    UpperHalf(Vec<Text>),
    Delegated(Vec<Text>),
}

pub(super) fn find(ceiling: &Ceiling) -> Vec<Weakness> {
    let restricted = |is_weak: &dyn Fn(&str, &Rule) -> bool| -> Vec<Text> {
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
        Weakness::IoUring(restricted(&|name, _| {
            has_io_uring && IO_URING_CAN.split_whitespace().any(|call| call == name)
        })),
        Weakness::Multiplexer(restricted(&|name, _| multiplexed.iter().any(|call| call == name))),
        Weakness::UpperHalf(restricted(&|_, rule| rule.fooled_by_upper_half)),
        Weakness::Delegated(restricted(&|_, rule| rule.verdicts.some_delegated)),
    ];
    all.retain(|weakness| !weakness.calls().is_empty());
    all
}

impl Weakness {
    /// Its name in JSON, what is wrong, and the calls.
    fn parts(&self) -> (&'static str, &'static str, &[Text]) {
        match self {
            Self::NoArchitectureGuard(calls) => {
                ("no_arch_guard", "no architecture guard: by their i386 numbers it allows", calls)
            }
            Self::WiderOnI386(calls) => ("wider_on_i386", "on i386 it also allows", calls),
            Self::NoX32Guard(calls) => {
                ("no_x32_guard", "no x32 guard: on a kernel with x32 it allows", calls)
            }
            Self::IoUring(calls) => ("io_uring", "io_uring is open, and can do the work of", calls),
            Self::Multiplexer(calls) => {
                ("multiplexer", "i386's socketcall or ipc gets around the rule for", calls)
            }
            Self::UpperHalf(calls) => (
                "upper_half",
                "setting an argument's upper 32 bits gets around the rule for",
                calls,
            ),
            Self::Delegated(calls) => {
                ("delegated", "a supervisor or tracer may let through", calls)
            }
        }
    }

    pub fn kind(&self) -> &'static str {
        self.parts().0
    }

    pub fn calls(&self) -> &[Text] {
        self.parts().2
    }
}

impl fmt::Display for Weakness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (_, problem, calls) = self.parts();
        let named: Vec<&str> = calls.iter().take(NAMED).map(Text::as_str).collect();
        write!(f, "{problem} {}", named.join(", "))?;
        match calls.len() - named.len() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
