//! The ring that single events go through. It is theirs alone, so that a flood of them costs the
//! recording nothing.

use aya_ebpf::{bindings::BPF_RB_NO_WAKEUP, macros::map, maps::RingBuf};
use bytemuck::Pod;
use observatory_common::kernel::{Resource, TraceHeader, TraceKind};

use crate::{
    kernel::Task,
    member::Member,
    ring,
    shared::{self, config},
};

/// The loader sets the size. The host polls it.
#[map]
static TRACES: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Sends a part of the current task's event of this time. `fill` writes all but the header, in place.
/// Returns whether there was room.
#[inline(always)]
pub fn send<T: Pod + AsMut<TraceHeader>>(
    time: u64,
    kind: TraceKind,
    position: u8,
    fill: impl FnOnce(&mut T),
) -> bool {
    let Some(member) = Member::of(Task::current()) else { return false };
    let Some(shared) = shared::always() else { return false };
    let (serial, sandbox) = (member.serial.get(), member.slot());
    let budget = shared.budget(sandbox, Resource::TRACES);
    ring::send(&TRACES, budget, config!(trace_bytes), BPF_RB_NO_WAKEUP, |report: &mut T| {
        *report.as_mut() = TraceHeader { time, serial, sandbox, kind, position, length: 0 };
        fill(report);
    })
}
