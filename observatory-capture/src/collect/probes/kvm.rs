//! Finds the fields of the KVM tracepoints behind the `kvm_request` surface.

use anyhow::{Context, Result};
use observatory_common::kernel::{
    arch::by_arch,
    kvm::{KvmEvent, KvmSource},
};

use crate::host::tracefs::Tracefs;

/// A tracepoint, with its field for what is asked, and the one that tells a read from a write.
type Tracepoint = (KvmEvent, &'static str, Option<&'static str>, Option<&'static str>);

/// Those that end a request come first, so that no request is seen without its end.
const EVERYWHERE: [Tracepoint; 3] = [
    (KvmEvent::ENTRY, "kvm_entry", None, None),
    (KvmEvent::USERSPACE_EXIT, "kvm_userspace_exit", Some("reason"), None),
    (KvmEvent::MMIO, "kvm_mmio", Some("gpa"), Some("type")),
];
const OF_THIS_ARCHITECTURE: &[Tracepoint] = by_arch(
    &[
        (KvmEvent::PORT, "kvm_pio", Some("port"), Some("rw")),
        (KvmEvent::FAST_MMIO, "kvm_fast_mmio", Some("gpa"), None),
        (KvmEvent::MSR, "kvm_msr", Some("ecx"), Some("write")),
        (KvmEvent::CPUID, "kvm_cpuid", Some("function"), None),
        (KvmEvent::HYPERCALL, "kvm_hypercall", Some("nr"), None),
    ],
    &[
        // Unlike `kvm_sys_access`, it also fires for a register that KVM does not know.
        (KvmEvent::SYSTEM_REGISTER, "kvm_handle_sys_reg", Some("hsr"), None),
        (KvmEvent::HYPERCALL, "kvm_hvc_arm64", Some("r0"), None),
    ],
);

/// Each tracepoint's name, its id, and its layout.
pub(crate) fn sources(tracefs: &Tracefs) -> Result<Vec<(&'static str, u64, KvmSource)>> {
    let describe = |&(event, name, address, direction): &Tracepoint| {
        let path = format!("kvm/{name}");
        let (id, format) = (tracefs.id(&path).ok()?, tracefs.format(&path).ok()?);
        let place =
            |field: Option<&str>| field.map_or(Some((0, 0)), |it| offset_and_size(&format, it));
        let ((address_offset, address_bytes), (direction_offset, _)) =
            (place(address)?, place(direction)?);
        Some((name, id, KvmSource { event, address_offset, address_bytes, direction_offset }))
    };
    let sources: Option<_> = EVERYWHERE.iter().chain(OF_THIS_ARCHITECTURE).map(describe).collect();
    sources.context("this kernel's KVM has other tracepoints than we know; upgrade observatory")
}

/// From a line such as `field:u32 ecx; offset:12; size:4;`, which has tabs between its parts.
fn offset_and_size(format: &str, field: &str) -> Option<(u8, u8)> {
    let (offset, rest) =
        format.split_once(&format!(" {field};\toffset:"))?.1.split_once(";\tsize:")?;
    Some((offset.parse().ok()?, rest.split_once(';')?.0.parse().ok()?))
}
