//! Reads the kernel's memory, and the current task's.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated as helpers;
use bytemuck::{Pod, Zeroable};
use observatory_common::kernel::{Field, Name};

#[unsafe(no_mangle)]
static OFFSETS: [u32; Field::COUNT] = [0; Field::COUNT];

#[inline(always)]
pub(super) fn offset(field: Field) -> u64 {
    // SAFETY: the pointer is into a static. The read is volatile because the loader has changed it.
    unsafe { (&raw const OFFSETS[field as usize]).read_volatile() }.into()
}

/// A place in kernel memory. A read that faults gives zeros, so a null pointer leads to more nulls.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    #[inline(always)]
    pub fn plus(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }

    #[inline(always)]
    pub fn read<T: Pod>(self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        // SAFETY: the helper fills all of `value`, with zeros on a fault, and any bits are a `T`.
        unsafe {
            helpers::bpf_probe_read_kernel(
                value.as_mut_ptr().cast(),
                size_of::<T>() as u32,
                self.0 as _,
            );
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn field(self, field: Field) -> Self {
        self.plus(offset(field))
    }

    /// The same address as a plain number to the verifier, whatever type it knew it to have.
    #[inline(always)]
    pub fn untyped(self) -> Self {
        Self(&raw const self as u64).read()
    }

    /// The structure in which this is that field.
    #[inline(always)]
    pub fn container(self, field: Field) -> Self {
        self.plus(offset(field).wrapping_neg())
    }

    #[inline(always)]
    pub fn get<T: Pod>(self, field: Field) -> T {
        self.field(field).read()
    }

    #[inline(always)]
    pub fn follow(self, field: Field) -> Self {
        self.get(field)
    }

    /// Returns whether all of it could be read.
    #[inline(always)]
    pub fn copy_to(self, buffer: &mut [u8]) -> bool {
        // SAFETY: the helper writes `buffer` and nothing else.
        unsafe {
            helpers::bpf_probe_read_kernel(
                buffer.as_mut_ptr().cast(),
                buffer.len() as u32,
                self.0 as _,
            ) == 0
        }
    }

    /// Copies a C string, cut to fit. Returns its length with the NUL, or 0 on a fault.
    #[inline(always)]
    pub fn copy_string_to(self, buffer: &mut [u8]) -> usize {
        let (to, size) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
        // SAFETY: the helper writes `buffer` and nothing else.
        usize::try_from(unsafe { helpers::bpf_probe_read_kernel_str(to, size, self.0 as _) })
            .unwrap_or(0)
    }

    #[inline(always)]
    pub fn name(self) -> Name {
        let mut name = Name::default();
        // SAFETY: the helper writes at most the 16 bytes of `name`.
        unsafe { helpers::bpf_probe_read_kernel_str((&raw mut name).cast(), 16, self.0 as _) };
        name
    }
}

/// A place in the current task's memory. A read fails if the page is not resident.
#[derive(Clone, Copy)]
pub struct UserAddress(pub u64);

impl UserAddress {
    /// Copies a C string, cut to fit. Returns its length with the NUL, or 0 on a fault.
    #[inline(always)]
    pub fn copy_string_to(self, buffer: &mut [u8]) -> u32 {
        if self.0 == 0 {
            return 0;
        }
        let (to, size) = (buffer.as_mut_ptr().cast(), buffer.len() as u32);
        // SAFETY: the helper writes `buffer` and nothing else.
        u32::try_from(unsafe { helpers::bpf_probe_read_user_str(to, size, self.0 as _) })
            .unwrap_or(0)
    }

    /// Returns whether all of it could be read.
    #[inline(always)]
    pub fn copy_to(self, buffer: &mut [u8]) -> bool {
        // SAFETY: the helper writes `buffer` and nothing else.
        unsafe {
            helpers::bpf_probe_read_user(
                buffer.as_mut_ptr().cast(),
                buffer.len() as u32,
                self.0 as _,
            ) == 0
        }
    }

    #[inline(always)]
    pub fn name(self) -> Name {
        let mut name = Name::default();
        // SAFETY: the helper writes at most the 16 bytes of `name`.
        unsafe { helpers::bpf_probe_read_user_str((&raw mut name).cast(), 16, self.0 as _) };
        name
    }
}

/// A pointer whose type the verifier knows. It checks each load, which then costs one instruction.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(super) struct Typed(pub *const u8);

impl Typed {
    #[inline(always)]
    pub fn load<T: Pod>(self, field: Field) -> T {
        // SAFETY: the verifier refuses the program unless this is a field of the pointer's type.
        unsafe { self.0.wrapping_add(offset(field) as usize).cast::<T>().read_volatile() }
    }
}
