//! Names for the kernel's numbers. Recordings store names, so that they read the same on any host.

// First, so that the other modules see its macro.
#[macro_use]
mod table;

mod call;
mod constants;
pub mod detail;
mod generated;
pub mod kvm;
pub mod netlink;
pub(crate) mod renewed;
mod syscall;

pub use call::{Pointee, Signature, call, path_arguments, socket_address, string_list};
pub use syscall::{syscall, syscall_number, syscalls};
pub use table::{Table, lookup};

use crate::model::text::Text;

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
pub fn capabilities_in(set: u64) -> impl Iterator<Item = Text> {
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
