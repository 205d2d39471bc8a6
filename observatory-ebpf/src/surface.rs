//! What the programs of the surfaces below the syscall have in common.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{Context, Event, Key, Shared, SurfaceCode};

use crate::{count::count, kernel::Task, member::Member, shared, trace};

/// The context for an event of the current task, if it is one that counts.
#[inline(always)]
pub fn watched(surface: SurfaceCode) -> Option<(&'static Shared, Context)> {
    let shared = shared::running()?;
    if shared.unproven.load(Relaxed) != 0 {
        shared.unproven.fetch_and(!(1 << surface.0), Relaxed);
    }
    let member =
        Member::of(Task::current()).filter(|member| member.held == 0 && member.interrupted == 0)?;
    Some((shared, member.context(shared)))
}

/// Counts an event that has no detail.
#[inline(always)]
pub fn observe(surface: SurfaceCode, event: impl FnOnce() -> Event) {
    if let Some((shared, context)) = watched(surface) {
        record(shared, &Key { context, event: event(), detail: 0 });
    }
}

#[inline(always)]
pub fn record(shared: &Shared, key: &Key) {
    count(shared, key);
    trace::event(shared, key, 0);
}

/// Hooks also run for arriving packets and freed objects, on the stack of whichever task is there.
#[btf_tracepoint]
pub fn softirq_entry(_: BtfTracePointContext) -> i32 {
    set_interrupted(1)
}

#[btf_tracepoint]
pub fn softirq_exit(_: BtfTracePointContext) -> i32 {
    set_interrupted(0)
}

#[inline(always)]
fn set_interrupted(interrupted: u8) -> i32 {
    if let Some(member) = Member::of(Task::current()) {
        member.interrupted = interrupted;
    }
    0
}
