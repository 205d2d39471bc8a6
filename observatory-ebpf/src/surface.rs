//! What the programs of the surfaces below the syscall have in common.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{Context, Event, Key, Shared, SurfaceCode};

use crate::{count::count, kernel::Task, member::Member, shared, trace};

/// Tells the host's self-test that this surface's program has run.
#[inline(always)]
pub fn prove(shared: &Shared, surface: SurfaceCode) {
    if shared.unproven.load(Relaxed) != 0 {
        shared.unproven.fetch_and(!(1 << surface.0), Relaxed);
    }
}

/// The current task, if what it does now counts.
#[inline(always)]
pub fn counted_member(shared: &Shared) -> Option<&'static Member> {
    Member::of(Task::current()).filter(|member| {
        !member.held.get() && !member.interrupted.get() && !member.has_outlived_sandbox(shared)
    })
}

/// The context for a hook of the current task, if it is for an fexit program to count.
///
/// While kprobes take over from fexit programs, both are attached. A hook that a kprobe has seen
/// entered is left to the kprobes, so that each is counted once.
#[inline(always)]
pub fn watched_by_fexit(surface: SurfaceCode) -> Option<(&'static Shared, Context)> {
    let shared = shared::running()?;
    prove(shared, surface);
    let member = counted_member(shared).filter(|member| member.hook_depth.get() == 0)?;
    Some((shared, member.context(shared)))
}

/// Counts an event that has no detail.
#[inline(always)]
pub fn observe(surface: SurfaceCode, event: impl FnOnce() -> Event) {
    let Some(shared) = shared::running() else { return };
    prove(shared, surface);
    if let Some(member) = counted_member(shared) {
        record(shared, &Key { context: member.context(shared), event: event(), detail: 0 });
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
    set_interrupted(true)
}

#[btf_tracepoint]
pub fn softirq_exit(_: BtfTracePointContext) -> i32 {
    set_interrupted(false)
}

#[inline(always)]
fn set_interrupted(interrupted: bool) -> i32 {
    if let Some(member) = Member::of(Task::current()) {
        member.interrupted.set(interrupted);
    }
    0
}
