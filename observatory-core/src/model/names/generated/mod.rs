//! The tables that `cargo xtask names` keeps up to date with the kernel's headers.

pub mod constants;
pub mod ioctls;
pub mod syscalls;
