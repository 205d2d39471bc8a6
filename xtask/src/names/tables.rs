//! Which tables are generated, and from which headers.

pub const X86: &str = "x86_64-linux-gnu";
const AARCH64: &str = "aarch64-linux-gnu";
const ARM: &str = "arm-linux-gnueabihf";

/// A name and its number.
pub type Entry = (String, u64);

pub struct Table {
    pub name: &'static str,
    /// Picks the folder of `asm` headers.
    pub triplet: &'static str,
    pub headers: &'static [&'static str],
    pub new_names: NewNames,
}

/// How to find in the headers the names that a table may gain.
#[derive(Clone, Copy)]
pub enum NewNames {
    /// The headers do not set them apart from other constants. The table's own are only checked.
    None,
    Syscalls,
    /// The members of a C enum that come before `end`.
    Enum {
        name: &'static str,
        end: &'static str,
    },
    /// The ioctl commands whose names start with one of these.
    Ioctls(&'static [&'static str]),
}

const fn growing(
    name: &'static str,
    headers: &'static [&'static str],
    new_names: NewNames,
) -> Table {
    Table { name, triplet: X86, headers, new_names }
}

const fn checked(name: &'static str, headers: &'static [&'static str]) -> Table {
    growing(name, headers, NewNames::None)
}

pub const FILES: [(&str, &[Table]); 3] =
    [("syscalls.rs", SYSCALLS), ("ioctls.rs", IOCTLS), ("constants.rs", CONSTANTS)];

/// Names that running kernels give in their BTF and the packaged headers lack so far, by table.
/// Once the headers have one, its number is checked like any other.
pub const AHEAD_OF_THE_HEADERS: [(&str, &str, u64); 1] =
    [("BPF_COMMANDS", "BPF_PROG_STREAM_OPEN", 39)];

const SYSCALLS: &[Table] = &[
    growing("X86_64", &["asm/unistd_64.h"], NewNames::Syscalls),
    growing("I386", &["asm/unistd_32.h"], NewNames::Syscalls),
    growing("X32", &["asm/unistd_x32.h"], NewNames::Syscalls),
    Table { triplet: AARCH64, ..growing("AARCH64", &["asm/unistd.h"], NewNames::Syscalls) },
    Table { triplet: ARM, ..growing("ARM", &["asm/unistd.h"], NewNames::Syscalls) },
];

const IOCTLS: &[Table] = &[
    growing(
        "COMMANDS",
        &[
            "stddef.h",
            "asm/termbits.h",
            "asm/ioctls.h",
            "linux/serial.h",
            "linux/sockios.h",
            "linux/fs.h",
            "linux/fiemap.h",
            "linux/blktrace_api.h",
            "linux/blkzoned.h",
            "linux/loop.h",
            "linux/nsfs.h",
            "linux/if_tun.h",
            "linux/vhost.h",
            "linux/perf_event.h",
            "linux/seccomp.h",
            "linux/userfaultfd.h",
            "linux/kvm.h",
            "linux/vfio.h",
            "linux/fuse.h",
        ],
        NewNames::Ioctls(&["KVM_", "VFIO_", "FUSE_DEV_IOC_"]),
    ),
    Table {
        triplet: AARCH64,
        ..growing("ARM_COMMANDS", &["linux/kvm.h"], NewNames::Ioctls(&["KVM_ARM_"]))
    },
];

const CONSTANTS: &[Table] = &[
    checked("CAPABILITIES", &["linux/capability.h"]),
    checked("IP_PROTOCOLS", &["linux/in.h", "linux/in6.h"]),
    checked("NETLINK_PROTOCOLS", &["linux/netlink.h"]),
    checked("SOCKET_OPTIONS", &["asm/socket.h"]),
    checked("IP_OPTIONS", &["linux/in.h"]),
    checked("IPV6_OPTIONS", &["linux/in6.h"]),
    checked("TCP_OPTIONS", &["linux/tcp.h"]),
    checked("PACKET_OPTIONS", &["linux/if_packet.h"]),
    checked("NETLINK_OPTIONS", &["linux/netlink.h"]),
    checked("SOCKET_CALLS", &["linux/net.h"]),
    checked("IPC_CALLS", &["linux/ipc.h"]),
    checked("CLONE_FLAGS", &["linux/sched.h"]),
    checked("PRCTL_OPTIONS", &["linux/prctl.h"]),
    checked("ARCH_PRCTL_OPTIONS", &["asm/prctl.h"]),
    checked("FCNTL_COMMANDS", &["linux/fcntl.h"]),
    checked("FUTEX_OPERATIONS", &["linux/futex.h"]),
    checked("ADVICE", &["linux/mman.h"]),
    checked("EXECUTABLE", &["linux/mman.h"]),
    checked("SECCOMP_OPERATIONS", &["linux/seccomp.h"]),
    checked("PTRACE_REQUESTS", &["linux/ptrace.h"]),
    checked("KEYCTL_OPERATIONS", &["linux/keyctl.h"]),
    growing(
        "BPF_COMMANDS",
        &["linux/bpf.h"],
        NewNames::Enum { name: "bpf_cmd", end: "__MAX_BPF_CMD" },
    ),
    growing(
        "IO_URING_REGISTRATIONS",
        &["linux/io_uring.h"],
        NewNames::Enum { name: "io_uring_register_op", end: "IORING_REGISTER_LAST" },
    ),
    growing(
        "IO_URING_OPERATIONS",
        &["linux/io_uring.h"],
        NewNames::Enum { name: "io_uring_op", end: "IORING_OP_LAST" },
    ),
];
