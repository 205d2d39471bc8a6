//! Names for the kernel's numbers. Recordings store names, so that they read the same on any host.

// First, so that the other modules see its macro.
#[macro_use]
mod table;

mod arguments;
mod constants;
pub(crate) mod detail;
pub(crate) mod generated;
mod kvm;
mod netlink;
mod syscall;

pub use arguments::{Pointee, Signature};
pub use detail::Detail;
pub use kvm::KvmTarget;
pub use netlink::NetlinkProtocol;
use observatory_support::phrase::join;
use table::{Table, lookup};

use crate::model::{Abi, Text};

/// The highest errno that a syscall can return.
pub(crate) const MAX_ERRNO: u16 = 4095;

/// `ENOENT`, or `errno_N`. The kernel's own restart codes have names too.
pub fn errno(number: u16) -> Text {
    syscalls::Errno::new(number.into())
        .name()
        .map_or_else(|| format!("errno_{number}").into(), Text::from)
}

/// `CAP_SYS_ADMIN`, or `capability_N`.
pub fn capability(number: u32) -> Text {
    lookup(constants::CAPABILITIES, number.into())
        .map_or_else(|| format!("capability_{number}").into(), Text::from)
}

/// The names of all capabilities, in the order of their numbers.
pub fn capabilities() -> impl Iterator<Item = &'static str> {
    constants::CAPABILITIES.iter().map(|(_, name)| *name)
}

/// The names of the capabilities in a set, where bit N is capability N.
pub(crate) fn capabilities_in(set: u64) -> impl Iterator<Item = Text> {
    (0..u64::BITS).filter(move |bit| set >> bit & 1 == 1).map(capability)
}

/// As in `SIGKILL`. `None` for a real-time signal, and for a number that is no signal.
pub(crate) fn signal(number: i32) -> Option<&'static str> {
    lookup(constants::SIGNALS, u64::try_from(number).ok()?)
}

/// `IORING_OP_OPENAT`, or `io_uring_op_N`.
pub fn io_uring_operation(number: u32) -> Text {
    lookup(constants::IO_URING_OPERATIONS, number.into())
        .map_or_else(|| format!("io_uring_op_{number}").into(), Text::from)
}

/// `ioctl KVM_RUN`, or `getpid [i386]`: the native ABI goes without saying.
pub(crate) fn call(name: &str, abi: Option<Abi>, detail: Option<&str>) -> String {
    let abi = abi.filter(|abi| !abi.is_native()).map(|abi| format!("[{abi}]"));
    join([Some(name), abi.as_deref(), detail].into_iter().flatten(), " ")
}
