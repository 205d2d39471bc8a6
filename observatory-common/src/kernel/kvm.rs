//! What the `kvm_request` surface puts in a key, and how its program learns where to read.

use super::codes;

codes! {
    /// One of KVM's tracepoints. The first five and the last are also what a request can be for.
    KvmEvent(u8) {
        PORT = 1,
        MMIO = 2,
        MSR = 3,
        CPUID = 4,
        HYPERCALL = 5,
        /// A write to MMIO that only signals an eventfd.
        FAST_MMIO = 6,
        ENTRY = 7,
        USERSPACE_EXIT = 8,
        /// Its field is the syndrome of the trap, which has the register and the direction.
        SYSTEM_REGISTER = 9,
    }
}

/// A tracepoint and the places of its fields. KVM is a module, so BTF does not give them. This is
/// the link's cookie.
#[derive(Clone, Copy)]
pub struct KvmSource {
    pub event: KvmEvent,
    /// The port, address, index, leaf, number or reason.
    pub address_offset: u8,
    pub address_bytes: u8,
    /// The field that tells a read from a write, or 0.
    pub direction_offset: u8,
}

impl KvmSource {
    pub const fn to_bits(self) -> u64 {
        let Self { event, address_offset, address_bytes, direction_offset } = self;
        u64::from_le_bytes([event.0, address_offset, address_bytes, direction_offset, 0, 0, 0, 0])
    }

    #[inline(always)]
    pub const fn from_bits(bits: u64) -> Self {
        let [event, address_offset, address_bytes, direction_offset, ..] = bits.to_le_bytes();
        Self { event: KvmEvent(event), address_offset, address_bytes, direction_offset }
    }
}

codes! {
    /// The number of a `kvm_request` event. Its detail is the port, address, index, leaf or number.
    KvmRequest(u8) {
        NONE = 0,
    }
}

impl KvmRequest {
    const WRITE: u8 = 0x10;
    const BY_VMM: u8 = 0x20;

    pub const fn new(target: KvmEvent, is_write: bool) -> Self {
        Self(target.0 | if is_write { Self::WRITE } else { 0 })
    }

    /// Once it is marked as served by the VMM, it stays so.
    pub const fn served_by_vmm(self, is_so: bool) -> Self {
        Self(self.0 | if is_so { Self::BY_VMM } else { 0 })
    }

    pub const fn target(self) -> KvmEvent {
        KvmEvent(self.0 & 0xf)
    }

    pub const fn is_write(self) -> bool {
        self.0 & Self::WRITE != 0
    }

    pub const fn is_served_by_vmm(self) -> bool {
        self.0 & Self::BY_VMM != 0
    }
}
