//! Streams single events, which are filtered here.
//!
//! The exported functions of this module are checked once by the verifier, rather than at each call.

mod pointee;
mod ring;
mod stack;

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{
    Context, Event, Key, ReadPlan, Shared, SurfaceCode, TraceKind, TraceReport,
};

use crate::{
    classic::classic_tracepoint,
    kernel::{Task, now},
    member::Member,
    shared::{self, config},
};

#[inline(always)]
pub fn is_on(shared: &Shared) -> bool {
    config!(traceable) != 0 && shared.tracing.load(Relaxed) != 0
}

/// An event of the current task has been counted. `result` is a syscall's return value.
#[inline(always)]
pub fn event(shared: &Shared, key: &Key, result: i64) {
    if is_on(shared) && shared.trace.outcomes.load(Relaxed) >> key.event.outcome().0 & 1 != 0 {
        send_event(key.context.0, key.event.0, key.detail, result, TraceKind::EVENT.0);
    }
}

/// The current task enters a call, after which its arguments may be gone.
#[inline(always)]
pub fn entry(shared: &Shared, call: &Key) {
    if is_on(shared) && ReadPlan(shared.trace.plan(call.event).load(Relaxed)).is_at_entry() {
        send_event(call.context.0, call.event.0, call.detail, 0, TraceKind::ENTRY.0);
    }
}

#[btf_tracepoint]
pub fn sched_prepare_exec(_: BtfTracePointContext) -> i32 {
    exec_is_prepared();
    0
}

classic_tracepoint! {
    fn classic_sched_prepare_exec(_) {
        exec_is_prepared();
    }
}

/// Reads the arguments of an `execve` again. At the entry their pages may not have been resident, as
/// just after a fork. By now the kernel has read them, and has not yet replaced the task's memory.
#[inline(always)]
pub fn exec_is_prepared() -> Option<()> {
    let (member, shared) = (Member::of(Task::current())?, shared::running()?);
    entry(shared, &member.call.load());
    Some(())
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_event(context: u64, event: u64, detail: u64, result: i64, kind: u8) -> u32 {
    let Some(shared) = shared::always().filter(|shared| is_on(shared)) else { return 0 };
    let (table, key) =
        (&shared.trace, Key { context: Context(context), event: Event(event), detail });
    if table.event(key.event).load(Relaxed) == 0
        || table.role(key.context.role()).load(Relaxed) == 0
    {
        return 0;
    }
    let Some(member) = Member::of(Task::current()) else { return 0 };
    let is_syscall = key.event.surface() == SurfaceCode::SYSCALL;
    let (call, time) = (if is_syscall { key.event } else { member.call.event() }, now());
    if call != Event::NONE {
        let has_returned = is_syscall && key.event.has_returned();
        pointee::send_pointees(time, call.0, if has_returned { result } else { -1 });
    }
    if TraceKind(kind) == TraceKind::EVENT {
        if table.with_stacks.load(Relaxed) != 0 {
            stack::send_kernel_stack(time);
        }
        if table.with_user_stacks.load(Relaxed) != 0 {
            stack::send_user_stack(time);
        }
    }
    if !send_report(&key, call, result, time, TraceKind(kind))
        && TraceKind(kind) == TraceKind::EVENT
    {
        shared.lost_traces.fetch_add(1, Relaxed);
    }
    0
}

/// Apart from its caller, since all frames of a call chain share 512 bytes.
#[inline(never)]
fn send_report(key: &Key, call: Event, result: i64, time: u64, kind: TraceKind) -> bool {
    let task = Task::current();
    ring::send(time, kind, 0, |report: &mut TraceReport| {
        (report.key, report.call, report.result) = (*key, call, result);
        report.tid = task.tid();
        report.pid = task.pid();
        report.name = task.name();
        task.registers().args(call.abi(), &mut report.args);
    })
}
