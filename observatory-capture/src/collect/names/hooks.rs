//! Which LSM hooks this kernel has, which function calls each, and where each has its detail.

use std::collections::HashSet;

use observatory_common::kernel::surface::{Argument, HookCookie};
use observatory_core::{
    analysis::exposure::Interface,
    model::{
        Mode, Text,
        names::{self, Detail},
    },
};

use crate::bpf::{Btf, Scope};

const PREFIX: &str = "security_";

/// Watched unless `--all-hooks` is given. Each hook takes the kernel a while to attach and detach.
const DEFAULT: [&str; 24] = [
    "file_open",
    "file_ioctl",
    "file_ioctl_compat",
    "mmap_file",
    "file_mprotect",
    "bprm_check_security",
    "socket_create",
    "sb_mount",
    "sb_kern_mount",
    "move_mount",
    "ptrace_access_check",
    "ptrace_traceme",
    "capable",
    "bpf",
    "perf_event_open",
    "key_alloc",
    "key_permission",
    "uring_allowed",
    "uring_sqpoll",
    "uring_cmd",
    "kernel_module_request",
    "kernel_read_file",
    "kernel_load_data",
    "userns_create",
];

/// Every program passes these all the time, and no risky act needs them.
const BUSY: [&str; 2] = ["mmap_file", "file_mprotect"];
/// The only hook that `landlock_restrict_self` passes.
const OF_LANDLOCK: &str = "cred_prepare";

fn is_default(hook: &str, mode: Mode) -> bool {
    if mode != Mode::WithoutSyscalls {
        return DEFAULT.contains(&hook);
    }
    DEFAULT.contains(&hook) && !BUSY.contains(&hook)
        || hook == OF_LANDLOCK
        || Interface::all().iter().flat_map(|it| &it.hooks).any(|it| it == hook)
}

/// Functions whose hook has neither their name, nor their name followed by `_security`.
const RENAMED: [(&str, &str); 8] = [
    ("create_user_ns", "userns_create"),
    ("free_mnt_opts", "sb_free_mnt_opts"),
    ("prepare_creds", "cred_prepare"),
    ("settime64", "settime"),
    ("sk_classify_flow", "sk_getsecid"),
    ("sock_rcv_skb", "socket_sock_rcv_skb"),
    ("transfer_creds", "cred_transfer"),
    ("vm_enough_memory_mm", "vm_enough_memory"),
];

/// How to name an integer detail.
#[derive(Clone, Copy)]
enum Naming {
    None,
    /// As the first field of this syscall's detail.
    Like(&'static str),
    Capability,
}

/// The argument of the `security_*` function that picks the kernel code: kind, position and naming.
fn detail_of(hook: &str) -> (Argument, u8, Naming) {
    match hook {
        "socket_create" => (Argument::INT, 0, Naming::Like("socket")),
        "bpf" => (Argument::INT, 0, Naming::Like("bpf")),
        "task_prctl" => (Argument::INT, 0, Naming::Like("prctl")),
        "file_ioctl" | "file_ioctl_compat" => (Argument::INT, 1, Naming::Like("ioctl")),
        "file_fcntl" => (Argument::INT, 1, Naming::Like("fcntl")),
        "capable" => (Argument::INT, 2, Naming::Capability),
        "mmap_file" => (Argument::EXECUTABLE, 1, Naming::Like("mmap")),
        "file_mprotect" => (Argument::EXECUTABLE, 2, Naming::Like("mmap")),
        "kernel_module_request" => (Argument::STRING, 0, Naming::None),
        "sb_mount" => (Argument::STRING, 2, Naming::None),
        "sb_kern_mount" => (Argument::SUPERBLOCK, 0, Naming::None),
        // It has no detail, but the `netlink` surface shares its kprobe, and needs this argument.
        "netlink_send" => (Argument::NONE, 1, Naming::None),
        _ => (Argument::NONE, 0, Naming::None),
    }
}

pub(crate) struct Hook {
    pub name: Text,
    pub function: String,
    has_verdict: bool,
}

impl Hook {
    pub(crate) fn cookie(&self, index: u16) -> HookCookie {
        let (argument, position, _) = detail_of(&self.name);
        HookCookie::new(index, self.has_verdict, argument, position)
    }

    /// Whether this detail is a number that has no name.
    pub(crate) fn is_nameless(&self, value: u64) -> bool {
        match detail_of(&self.name) {
            (.., Naming::Like(syscall)) => {
                Detail::of(syscall).is_some_and(|it| !it.has_name(&[value]))
            }
            _ => false,
        }
    }

    /// The name of a key's detail. `string` looks up an interned one.
    pub(crate) fn detail(
        &self,
        value: u64,
        string: impl FnOnce(u64) -> Option<Text>,
    ) -> Option<Text> {
        match detail_of(&self.name) {
            (Argument::NONE, ..) => None,
            (.., Naming::None) => string(value),
            (.., Naming::Capability) => Some(names::capability(value.try_into().ok()?)),
            (.., Naming::Like(syscall)) => Detail::of(syscall)?.name(&[value]),
        }
    }
}

/// The hooks to watch. A `security_*` function that calls no hook, as SELinux's own do, is left out.
pub(crate) fn choose(btf: &Btf, mode: Mode, scope: &Scope) -> Vec<Hook> {
    let known: HashSet<&str> = btf.members("security_list_options").collect();
    let hook = |(function, has_verdict): (&str, bool)| {
        let own = &function[PREFIX.len()..];
        let renamed = RENAMED.iter().find(|(from, _)| *from == own).map_or(own, |(_, to)| to);
        let name = *known.get(renamed).or_else(|| known.get(format!("{own}_security").as_str()))?;
        (scope.all_hooks || is_default(name, mode) || scope.more_hooks.contains(name))
            .then(|| Hook { name: name.into(), function: function.to_owned(), has_verdict })
    };
    let mut hooks: Vec<Hook> = btf.functions(PREFIX).filter_map(hook).collect();
    hooks.sort_by(|a, b| a.function.cmp(&b.function));
    hooks.dedup_by(|a, b| a.function == b.function);
    hooks
}
