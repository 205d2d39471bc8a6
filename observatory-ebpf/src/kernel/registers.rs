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
        self.0.load(Field::SyscallNumber)
    }

    /// On Arm: whether the task was running 32-bit code.
    #[inline(always)]
    pub fn is_in_32_bit_mode(self) -> bool {
        const PSR_MODE32_BIT: u64 = 0x10;
        self.0.load::<u64>(Field::ProcessorState) & PSR_MODE32_BIT != 0
    }

    /// On Arm: where the task's innermost function returns to.
    #[inline(always)]
    pub fn link_register(self) -> u64 {
        self.0.load(Field::LinkRegister)
    }

    #[inline(always)]
    pub fn instruction_pointer(self) -> u64 {
        self.0.load(Field::InstructionPointer)
    }

    #[inline(always)]
    pub fn stack_and_frame_pointer(self) -> (u64, u64) {
        (self.0.load(Field::StackPointer), self.0.load(Field::FramePointer))
    }

    /// The argument at a position, as the call's ABI passes it.
    #[inline(always)]
    pub fn arg<const POSITION: usize>(self, abi: AbiCode) -> u64 {
        use Field::*;
        const NATIVE: [Field; 6] =
            [Argument0, Argument1, Argument2, Argument3, Argument4, Argument5];
        const COMPAT: [Field; 6] = [
            CompatArgument0,
            CompatArgument1,
            CompatArgument2,
            CompatArgument3,
            CompatArgument4,
            CompatArgument5,
        ];
        // Both are loaded: the verifier wants a constant offset in each load.
        let compat: u64 = self.0.load(COMPAT[POSITION]);
        let native = self.0.load(NATIVE[POSITION]);
        if abi == AbiCode::COMPAT { compat & u64::from(u32::MAX) } else { native }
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
