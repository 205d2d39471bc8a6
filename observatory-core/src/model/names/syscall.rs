//! Syscall names on each ABI. x32 numbers are given without their marker, bit 30.

use std::{collections::BTreeMap, sync::LazyLock};

use super::{Table, generated};
use crate::model::{Abi, Text};

type Numbers = BTreeMap<u32, &'static str>;

static X86_64: LazyLock<Numbers> = LazyLock::new(|| by_number(generated::syscalls::X86_64));
static I386: LazyLock<Numbers> = LazyLock::new(|| by_number(generated::syscalls::I386));
static X32: LazyLock<Numbers> = LazyLock::new(|| by_number(generated::syscalls::X32));

static AARCH64: LazyLock<Numbers> = LazyLock::new(|| by_number(generated::syscalls::AARCH64));
static ARM: LazyLock<Numbers> = LazyLock::new(|| by_number(generated::syscalls::ARM));

fn by_number(table: Table) -> Numbers {
    let entry = |&(nr, name)| (u32::try_from(nr).expect("a syscall's number has 32 bits"), name);
    table.iter().map(entry).collect()
}

fn numbers(abi: Abi) -> &'static Numbers {
    match abi {
        Abi::X86_64 => &X86_64,
        Abi::I386 => &I386,
        Abi::X32 => &X32,
        Abi::Aarch64 => &AARCH64,
        Abi::Arm => &ARM,
    }
}

impl Abi {
    /// Every named call of an ABI, by rising number.
    pub fn syscalls(self) -> impl Iterator<Item = (u32, &'static str)> {
        numbers(self).iter().map(|(&nr, &name)| (nr, name))
    }

    /// The call's name, or `syscall_N`.
    pub fn syscall(self, nr: u32) -> Text {
        numbers(self).get(&nr).map_or_else(|| format!("syscall_{nr}").into(), |&name| name.into())
    }

    /// The inverse of [`syscall`].
    pub fn syscall_number(self, name: &str) -> Option<u32> {
        let known = self.syscalls().find(|(_, known)| *known == name).map(|(nr, _)| nr);
        known.or_else(|| name.strip_prefix("syscall_")?.parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_means_another_call_on_each_abi() {
        assert_eq!(Abi::X86_64.syscall(20), "writev");
        assert_eq!(Abi::I386.syscall(20), "getpid");
        assert_eq!(Abi::X32.syscall(20), "syscall_20");
        assert_eq!(Abi::Aarch64.syscall(20), "epoll_create1");
        assert_eq!(Abi::Arm.syscall(0xf_0005), "set_tls");
        assert_eq!(Abi::X32.syscall_number("writev"), Some(516));
        assert_eq!(Abi::X32.syscall_number("pwritev2"), Some(547));
        assert_eq!(Abi::X86_64.syscall_number("syscall_999"), Some(999));
    }

    /// A text baseline's `syscall` lines are checked against x86's names, whatever host they are for.
    #[test]
    fn x86_has_a_call_of_each_name_that_aarch64_has() {
        assert!(
            Abi::Aarch64.syscalls().all(|(_, name)| Abi::X86_64.syscall_number(name).is_some())
        );
    }
}
