//! What differs between x86-64 and aarch64, for the kernel programs and their loader.
//!
//! The differences are constants, and not `cfg` on items, so that a build for either checks both.

pub const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// The value for the architecture that is being built for.
#[inline(always)]
pub const fn by_arch<T: Copy>(on_x86: T, on_arm: T) -> T {
    if IS_ARM { on_arm } else { on_x86 }
}
