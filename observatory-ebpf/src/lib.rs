//! The kernel programs. They only observe, and they know no runtime's name.
//!
//! A task is followed if it has a [`member::Member`]. Its events are counted in
//! the kernel ([`count`]); only rare things go through the ring buffer ([`report`]).
#![no_std]
#![cfg(feature = "program")]
// Helpers return 64-bit words that hold narrower values.
#![allow(clippy::cast_possible_truncation)]

mod adopt;
mod call;
mod capability;
mod cell;
mod checked_call;
mod claimant;
mod classic;
mod confined;
mod count;
mod denial;
mod filter;
mod floor;
mod intern;
mod io_uring;
mod ioctl_target;
mod kernel;
mod kprobe;
mod kvm_exit;
mod kvm_request;
mod landlock;
mod launch;
mod lifecycle;
mod lsm;
mod member;
mod netlink;
mod path;
mod refusal;
mod report;
mod ring;
mod roles;
mod shared;
mod snapshot;
mod surface;
mod syscall;
mod trace;
mod verdict;
mod vm;
mod vsyscall;

#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The loader has the programs call this in place of each function that the run has no use for.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn left_out() -> u32 {
    0
}

/// Never linked in: the build fails if any program can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
