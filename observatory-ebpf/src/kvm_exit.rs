//! The `kvm_exit` surface. It is a classic tracepoint, since the raw arguments lack the reason.

use observatory_common::kernel::{
    Event, SurfaceCode,
    surface::{KVM_EXIT_KIND, KVM_EXIT_REASON, KVM_KIND_SHIFT},
};

use crate::{checked_call, classic::classic_tracepoint, surface::observe};

classic_tracepoint! {
    fn classic_kvm_exit(record) {
        checked_call::notice_with_vms();
        observe(SurfaceCode::KVM_EXIT, || {
            // Intel keeps flags in the upper half of the reason.
            let reason: u16 = record.fields().plus(KVM_EXIT_REASON.1).read();
            let kind: u8 = record.fields().plus(KVM_EXIT_KIND.1).read();
            let number = u32::from(kind) << KVM_KIND_SHIFT | u32::from(reason);
            Event::new(SurfaceCode::KVM_EXIT, number).returned(0)
        });
    }
}
