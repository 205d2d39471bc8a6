//! The architecture that the tests run on, and the instructions with which subjects make calls there.

use observatory_core::model::{Abi, Arch};
use seccompiler::TargetArch;
use serde_json::{Value, json};

pub use observatory_common::kernel::arch::{IS_ARM, by_arch};

pub use self::calls::*;

pub const ARCH: Arch = by_arch(Arch::X86_64, Arch::Aarch64);
pub const NATIVE: Abi = by_arch(Abi::X86_64, Abi::Aarch64);
/// The 32-bit ABI. The calls that subjects make in it have the same numbers on both architectures.
pub const COMPAT: Abi = by_arch(Abi::I386, Abi::Arm);
pub const SECCOMPILER_ARCH: TargetArch = by_arch(TargetArch::x86_64, TargetArch::aarch64);

pub fn number(syscall: &str) -> i64 {
    NATIVE.syscall_number(syscall).unwrap().into()
}

/// Every ABI, as a profile names it. The native one comes first.
pub fn profile_abis() -> Value {
    match IS_ARM {
        true => json!(["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"]),
        false => json!(["SCMP_ARCH_X86_64", "SCMP_ARCH_X86", "SCMP_ARCH_X32"]),
    }
}

#[cfg_attr(target_arch = "aarch64", path = "arch/aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "arch/x86_64.rs")]
mod calls;
