//! What recording takes for granted about the processor, which is an x86-64 or an aarch64.

use observatory_common::kernel::{AbiCode, arch::by_arch};
use observatory_core::model::{Abi, Arch};

pub(crate) use self::unwinding::{StackUnwinder, UnwindCache, unwind_registers};

pub(crate) const ARCH: Arch = by_arch(Arch::X86_64, Arch::Aarch64);

/// Each calling convention, with the kernel programs' code for it.
pub(crate) const ABIS: &[(AbiCode, Abi)] = by_arch(
    &[(AbiCode::NATIVE, Abi::X86_64), (AbiCode::COMPAT, Abi::I386), (AbiCode::X32, Abi::X32)],
    &[(AbiCode::NATIVE, Abi::Aarch64), (AbiCode::COMPAT, Abi::Arm)],
);

/// For each optional calling convention, a function that a kernel has only if it is built with it.
pub(crate) const ABI_FUNCTIONS: &[(Abi, &str)] = by_arch(
    &[(Abi::I386, "__ia32_compat_sys_socketcall"), (Abi::X32, "__x64_compat_sys_ioctl")],
    &[(Abi::Arm, "__arm64_compat_sys_ioctl")],
);

/// No native syscall has a number from this one up. On x86 they are x32's, which seccomp reports as the
/// native architecture.
pub(crate) const FIRST_FOREIGN_SYSCALL: u32 = 1 << 30;

/// How far into a function the function tracer's call is. It may follow a landing pad for indirect branches,
/// and on Arm also the instruction that saves the return address.
pub(crate) const MAX_ENTRY_OFFSET: u64 = by_arch(4, 8);

/// The first release of Linux that can attach an fexit program.
pub(crate) const HAS_FEXIT_SINCE: (u32, u32) = by_arch((5, 5), (6, 4));

/// The size of this kernel's pages. Arm's have 4, 16 or 64 KiB.
pub(crate) fn page_bytes() -> u32 {
    rustix::param::page_size().try_into().expect("no page has 4 GiB")
}

#[cfg(target_arch = "x86_64")]
mod unwinding {
    use framehop::x86_64::UnwindRegsX86_64;
    pub(crate) use framehop::x86_64::{
        CacheX86_64 as UnwindCache, UnwinderX86_64 as StackUnwinder,
    };

    pub(crate) fn unwind_registers(ip: u64, sp: u64, fp: u64, _link: u64) -> UnwindRegsX86_64 {
        UnwindRegsX86_64::new(ip, sp, fp)
    }
}

#[cfg(target_arch = "aarch64")]
mod unwinding {
    pub(crate) use framehop::aarch64::{
        CacheAarch64 as UnwindCache, UnwinderAarch64 as StackUnwinder,
    };
    use framehop::aarch64::{PtrAuthMask, UnwindRegsAarch64};

    pub(crate) fn unwind_registers(_ip: u64, sp: u64, fp: u64, link: u64) -> UnwindRegsAarch64 {
        // A return address may carry a signature in its upper bits. The stack lies above all code.
        UnwindRegsAarch64::new_with_ptr_auth_mask(
            PtrAuthMask::from_max_known_address(sp),
            link,
            sp,
            fp,
        )
    }
}
