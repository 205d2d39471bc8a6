//! A syscall's number and arguments.

use observatory_common::kernel::{AbiCode, Field};

use super::address::Typed;

/// A `struct pt_regs`: the registers with which a task entered the kernel.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Registers(pub(super) Typed);

impl Registers {
    #[inline(always)]
    pub fn number(self) -> u32 {
        self.0.load::<u64>(Field::RegsNumber) as u32
    }

    #[inline(always)]
    pub fn instruction_pointer(self) -> u64 {
        self.0.load(Field::RegsIp)
    }

    #[inline(always)]
    pub fn stack_and_frame_pointer(self) -> (u64, u64) {
        (self.0.load(Field::RegsSp), self.0.load(Field::RegsBp))
    }

    /// The argument at a position, as the call's ABI passes it.
    #[inline(always)]
    pub fn arg<const POSITION: usize>(self, abi: AbiCode) -> u64 {
        use Field::{RegsBp, RegsBx, RegsCx, RegsDi, RegsDx, RegsR8, RegsR9, RegsR10, RegsSi};
        // Both are loaded: the verifier wants a constant offset in each load.
        let i386: u64 = self.0.load([RegsBx, RegsCx, RegsDx, RegsSi, RegsDi, RegsBp][POSITION]);
        let native = self.0.load([RegsDi, RegsSi, RegsDx, RegsR10, RegsR8, RegsR9][POSITION]);
        if abi == AbiCode::I386 { i386 & u64::from(u32::MAX) } else { native }
    }

    #[inline(always)]
    pub fn args(self, abi: AbiCode, into: &mut [u64; 6]) {
        into[0] = self.arg::<0>(abi);
        into[1] = self.arg::<1>(abi);
        into[2] = self.arg::<2>(abi);
        into[3] = self.arg::<3>(abi);
        into[4] = self.arg::<4>(abi);
        into[5] = self.arg::<5>(abi);
    }
}
