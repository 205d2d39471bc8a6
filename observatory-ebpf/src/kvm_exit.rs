//! The `kvm_exit` surface. It is a classic tracepoint, since the raw arguments lack the reason.

use aya_ebpf::{EbpfContext, macros::tracepoint, programs::TracePointContext};
use observatory_common::kernel::{
    Event, SurfaceCode,
    surface::{KVM_EXIT_ISA_OFFSET, KVM_EXIT_REASON_OFFSET, KVM_ISA_SHIFT},
};

use crate::{kernel::Address, surface::observe};

/// Anything else would hide the event from others who trace it.
const PASS_ON: u32 = 1;

#[tracepoint]
pub fn kvm_exit(context: TracePointContext) -> u32 {
    let record = Address(context.as_ptr() as u64);
    observe(SurfaceCode::KVM_EXIT, || {
        // Intel keeps flags in the upper half of the reason.
        let reason: u16 = record.plus(KVM_EXIT_REASON_OFFSET).read();
        let isa: u8 = record.plus(KVM_EXIT_ISA_OFFSET).read();
        Event::new(SurfaceCode::KVM_EXIT, u32::from(isa) << KVM_ISA_SHIFT | u32::from(reason))
            .returned(0)
    });
    PASS_ON
}
