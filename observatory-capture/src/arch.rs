//! What recording takes for granted about the processor. It records only on x86-64.

pub(crate) use framehop::x86_64::{
    CacheX86_64 as UnwindCache, UnwindRegsX86_64 as UnwindRegisters,
    UnwinderX86_64 as StackUnwinder,
};
use observatory_common::kernel::AbiCode;
use observatory_core::model::{Abi, Arch};

pub(crate) const ARCH: Arch = Arch::X86_64;

/// Each calling convention, with the kernel programs' code for it.
pub(crate) const ABIS: [(AbiCode, Abi); 3] =
    [(AbiCode::X86_64, Abi::X86_64), (AbiCode::I386, Abi::I386), (AbiCode::X32, Abi::X32)];

/// For each optional calling convention, a function that a kernel has only if it is built with it.
pub(crate) const ABI_FUNCTIONS: [(Abi, &str); 2] =
    [(Abi::I386, "__ia32_compat_sys_socketcall"), (Abi::X32, "__x64_compat_sys_ioctl")];

/// Syscall numbers from this one up belong to x32, which seccomp reports as the native architecture.
pub(crate) const FIRST_FOREIGN_SYSCALL: u32 = 1 << 30;

/// The function tracer's call is a function's first instruction, or follows a 4-byte `endbr64`.
pub(crate) const MAX_ENTRY_OFFSET: u64 = 4;
