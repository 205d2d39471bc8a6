//! Makes the items of different architectures comparable.

use strum::VariantArray;

use crate::{
    analysis::{
        exposure::Interface,
        item::{Item, Kind},
    },
    model::{Abi, Arch, Surface},
};

/// What a comparison across architectures says of itself.
pub(super) const NOTE: &str = "only what both architectures have is compared: an older call counts as the \
    one that replaces it (open as openat), and KVM's exits and requests and kernel functions are left out";

/// Each call of aarch64, with the older calls of x86-64 in whose place a C library makes it.
const REPLACEMENTS: [(&str, &[&str]); 27] = [
    ("clock_gettime", &["time"]),
    ("clone", &["fork", "vfork"]),
    ("dup3", &["dup2"]),
    ("epoll_create1", &["epoll_create"]),
    ("epoll_pwait", &["epoll_wait"]),
    ("eventfd2", &["eventfd"]),
    ("faccessat", &["access"]),
    ("fchmodat", &["chmod"]),
    ("fchownat", &["chown", "lchown"]),
    ("getdents64", &["getdents"]),
    ("getpgid", &["getpgrp"]),
    ("inotify_init1", &["inotify_init"]),
    ("linkat", &["link"]),
    ("mkdirat", &["mkdir"]),
    ("mknodat", &["mknod"]),
    ("newfstatat", &["stat", "lstat"]),
    ("openat", &["open", "creat"]),
    ("pipe2", &["pipe"]),
    ("ppoll", &["poll", "pause"]),
    ("pselect6", &["select"]),
    ("readlinkat", &["readlink"]),
    ("renameat", &["rename"]),
    ("setitimer", &["alarm"]),
    ("signalfd4", &["signalfd"]),
    ("symlinkat", &["symlink"]),
    ("unlinkat", &["unlink", "rmdir"]),
    ("utimensat", &["utime", "utimes", "futimesat"]),
];

/// Every program sets its thread pointer, for which aarch64 needs no call.
const SET_THE_THREAD_POINTER: [&str; 3] = ["arch_prctl", "set_thread_area", "set_tls"];

/// The item as a host of `arch` would have it, or `None` if it cannot be compared. Any other use of a call
/// that only one architecture has is a real difference, and stays.
pub(super) fn on(arch: Arch, mut item: Item) -> Option<Item> {
    if matches!(item.surface, Some(Surface::KvmExit | Surface::KvmRequest | Surface::Kfunc)) {
        return None;
    }
    let Some(abi) = item.abi else { return Some(item) };
    let counterparts = match abi {
        Abi::X86_64 | Abi::Aarch64 => Some([Abi::X86_64, Abi::Aarch64]),
        Abi::I386 | Abi::Arm => Some([Abi::I386, Abi::Arm]),
        Abi::X32 => None,
    };
    if item.kind == Kind::Allow {
        // No older call is renamed here: a filter that allows `fork` says nothing of `clone`'s flags.
        counterparts
            .filter(|both| both.iter().all(|abi| abi.syscall_number(&item.name).is_some()))?;
    } else if SET_THE_THREAD_POINTER.contains(&item.name.as_str()) {
        return None;
    } else if let Some((newer, _)) =
        REPLACEMENTS.iter().find(|it| it.1.contains(&item.name.as_str()))
    {
        item.name = (*newer).into();
    }
    item.abi = counterparts.into_iter().flatten().find(|abi| abi.arch() == arch).or(item.abi);
    Some(item)
}

/// Whether no architecture lacks all of the interface's calls.
pub(super) fn is_everywhere(interface: &Interface) -> bool {
    Arch::VARIANTS.iter().all(|&arch| interface.exists_on(arch))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_older_call_is_x86s_alone_and_its_replacement_is_on_both() {
        let exists =
            |name| [Abi::X86_64, Abi::Aarch64].map(|abi| abi.syscall_number(name).is_some());
        for (newer, older) in REPLACEMENTS {
            assert_eq!(exists(newer), [true, true], "{newer}");
            assert!(older.iter().all(|name| exists(name) == [true, false]), "{older:?}");
        }
    }
}
