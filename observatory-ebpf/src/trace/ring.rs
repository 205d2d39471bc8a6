//! The ring that single events go through. It is theirs alone, so that a flood of them costs the
//! recording nothing.

use aya_ebpf::{bindings::BPF_RB_NO_WAKEUP, macros::map, maps::RingBuf};
use observatory_common::kernel::{TraceHeader, TraceKind};

use crate::{kernel::Task, member::Member};

/// The loader sets the size. The host polls it.
#[map]
static TRACES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Sends a report that `fill` writes in place. Returns whether there was room.
#[inline(always)]
pub fn send<T: 'static>(fill: impl FnOnce(&mut T)) -> bool {
    let Some(mut entry) = TRACES.reserve::<T>(0) else { return false };
    // SAFETY: reports are all integers, and the ring's memory is initialised.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}

/// Says that a report belongs to the current task's event of this time.
#[inline(always)]
pub fn label(header: &mut TraceHeader, time: u64, kind: TraceKind, position: u8) {
    (header.time, header.kind, header.position, header.length) = (time, kind, position, 0);
    (header.serial, header.sandbox) = (0, 0);
    if let Some(member) = Member::of(Task::current()) {
        (header.serial, header.sandbox) = (member.serial, member.identity.sandbox);
    }
}
