//! The `kvm_request` surface: what a guest asks for when it exits, and who serves that.
//!
//! KVM traces a write before it knows who will serve it, and a read once it has the answer. So a
//! request waits with its task until the guest runs again or the task returns to the VMM, and a
//! request that is traced just after a return from the VMM is a read that the VMM served.

use aya_ebpf::helpers::generated::bpf_get_attach_cookie;
use observatory_common::kernel::{
    Event, Key, Shared, SurfaceCode,
    kvm::{KvmEvent, KvmRequest, KvmSource},
};

use crate::{
    classic::{Record, classic_tracepoint},
    member::Member,
    shared, surface,
};

/// The reasons for a return to the VMM that are requests.
const EXIT_IO: u64 = 2;
const EXIT_HYPERCALL: u64 = 3;
const EXIT_MMIO: u64 = 6;
/// `kvm_mmio` traces a read twice if the VMM serves it. This is the first time.
const MMIO_READ_UNSATISFIED: u32 = 0;
const MMIO_WRITE: u32 = 2;
/// MMIO is counted by pages of this size, whatever size the host's have.
const PAGE_BYTES: u64 = 4096;

classic_tracepoint! {
    /// It is attached to each of KVM's tracepoints that matter here, and its cookie says to which.
    fn classic_kvm_request(record) {
        traced(record);
    }
}

#[inline(always)]
fn traced(record: Record) -> Option<()> {
    let shared = shared::running()?;
    let member = surface::counted_member(shared)?;
    // SAFETY: the helper only reads the program's context.
    let source = KvmSource::from_bits(unsafe { bpf_get_attach_cookie(record.as_ptr()) });
    let mut address: u64 = record.fields().plus(source.address_offset.into()).read();
    address &= if source.address_bytes == 8 { u64::MAX } else { u32::MAX.into() };
    let mut is_write = source.event == KvmEvent::FAST_MMIO;
    if source.direction_offset != 0 {
        let direction: u32 = record.fields().plus(source.direction_offset.into()).read();
        if source.event == KvmEvent::MMIO && direction == MMIO_READ_UNSATISFIED {
            return None;
        }
        is_write = direction == if source.event == KvmEvent::MMIO { MMIO_WRITE } else { 1 };
    }
    let is_for_vmm = source.event == KvmEvent::USERSPACE_EXIT
        && matches!(address, EXIT_IO | EXIT_HYPERCALL | EXIT_MMIO);
    let was_waiting = count_waiting(shared, member, is_for_vmm);
    let answers_read = member.awaits_vmm.replace(is_for_vmm && !was_waiting);
    let target = match source.event {
        KvmEvent::ENTRY | KvmEvent::USERSPACE_EXIT => return None,
        KvmEvent::MMIO | KvmEvent::FAST_MMIO => {
            address &= !(PAGE_BYTES - 1);
            KvmEvent::MMIO
        }
        KvmEvent::SYSTEM_REGISTER => {
            (is_write, address) = (address & 1 == 0, system_register(address));
            KvmEvent::SYSTEM_REGISTER
        }
        event => event,
    };
    member.kvm_request.set(KvmRequest::new(target, is_write).served_by_vmm(answers_read));
    member.kvm_address.set(address);
    Some(())
}

/// Op0, Op1, CRn, CRm and Op2, in that order, from the syndrome of a trapped access.
#[inline(always)]
fn system_register(syndrome: u64) -> u64 {
    let field = |at: u64, mask: u64| syndrome >> at & mask;
    field(20, 3) << 14 | field(14, 7) << 11 | field(10, 15) << 7 | field(1, 15) << 3 | field(17, 7)
}

/// Counts the request that waits with this task. Returns whether there was one for the VMM to serve.
#[inline(always)]
fn count_waiting(shared: &Shared, member: &Member, goes_to_vmm: bool) -> bool {
    let request = member.kvm_request.replace(KvmRequest::NONE);
    if request == KvmRequest::NONE {
        return false;
    }
    // A read has its answer by now, so it is not what the task returns to the VMM for.
    let goes_to_vmm =
        goes_to_vmm && (request.is_write() || request.target() == KvmEvent::HYPERCALL);
    let event = Event::new(SurfaceCode::KVM_REQUEST, request.served_by_vmm(goes_to_vmm).0.into());
    let key = Key {
        context: member.context(shared),
        event: event.returned(0),
        detail: member.kvm_address.get(),
    };
    surface::record(shared, &key);
    goes_to_vmm
}
