//! The tables that `cargo xtask names` keeps up to date with the kernel's headers.

pub(crate) mod constants;
pub(crate) mod ioctls;
pub(crate) mod syscalls;
