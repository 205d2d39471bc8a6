//! Streams single events. They are filtered here, and have a ring of their own, so that a flood of
//! them costs the recording nothing.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{bindings::BPF_RB_NO_WAKEUP, macros::map, maps::RingBuf};
use observatory_common::kernel::{
    Context, Event, Key, LongTraceReport, Shared, SurfaceCode, TraceReport, TraceTable,
};

use crate::{
    kernel::{Task, UserAddress, now},
    member::Member,
    shared::{self, config},
};

/// The loader sets the size. The host polls it.
#[map]
static TRACES: RingBuf = RingBuf::with_byte_size(4096, 0);

#[inline(always)]
fn is_on(shared: &Shared) -> bool {
    config!(traceable) != 0 && shared.tracing.load(Relaxed) != 0
}

/// An event of the current task has been counted. `result` is a syscall's return value.
#[inline(always)]
pub fn event(shared: &Shared, key: &Key, result: i64) {
    if is_on(shared) && shared.trace.outcomes.load(Relaxed) >> key.event.outcome().0 & 1 != 0 {
        send_event(key.context.0, key.event.0, key.detail, result, 0);
    }
}

/// The current task enters an exec, after which its arguments will be gone.
#[inline(always)]
pub fn before_exec(shared: &Shared, call: &Key) {
    if is_on(shared) {
        send_event(call.context.0, call.event.0, call.detail, 0, 1);
    }
}

/// It is exported so that the verifier checks it once, rather than at each call.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_event(
    context: u64,
    event: u64,
    detail: u64,
    result: i64,
    is_preview: u32,
) -> u32 {
    if let Some(shared) = shared::always().filter(|shared| is_on(shared)) {
        let key = Key { context: Context(context), event: Event(event), detail };
        send(shared, &key, result, is_preview != 0);
    }
    0
}

#[inline(always)]
fn send(shared: &Shared, key: &Key, result: i64, is_preview: bool) {
    let (table, task) = (&shared.trace, Task::current());
    if table.event(key.event).load(Relaxed) & TraceTable::WANTED == 0
        || table.role(key.context.role()).load(Relaxed) == 0
    {
        return;
    }
    let Some(member) = Member::of(task) else { return };
    let call =
        if key.event.surface() == SurfaceCode::SYSCALL { key.event } else { member.call.event };
    let (paths, with_stack) = (
        table.event(call).load(Relaxed) & !TraceTable::WANTED,
        table.with_stacks.load(Relaxed) != 0,
    );
    let fill = |report: &mut TraceReport| {
        (report.time, report.serial, report.tid, report.pid) =
            (now(), member.serial, task.tid(), task.pid());
        (report.name, report.key, report.call, report.result) = (task.name(), *key, call, result);
        if is_preview {
            report.key.event = Event::NONE;
        }
        task.registers().args(call.abi(), &mut report.args);
    };
    let sent = if paths == 0 && !with_stack {
        reserve(fill)
    } else {
        reserve(|long: &mut LongTraceReport| {
            fill(&mut long.report);
            read_paths(long, paths);
            long.frames = if with_stack { task.kernel_stack(&mut long.stack) } else { 0 };
        })
    };
    if !sent && !is_preview {
        shared.lost_traces.fetch_add(1, Relaxed);
    }
}

#[inline(always)]
fn reserve<T: 'static>(fill: impl FnOnce(&mut T)) -> bool {
    let Some(mut entry) = TRACES.reserve::<T>(0) else { return false };
    // SAFETY: reports are all integers, and the ring's memory is initialised.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(BPF_RB_NO_WAKEUP.into());
    true
}

/// Reads the arguments whose bits are set: the lowest, and the highest if that is another.
#[inline(always)]
fn read_paths(long: &mut LongTraceReport, positions: u8) {
    let [a, b, c, d, ..] = long.report.args;
    let (first, second) = match positions {
        0b0001 => (a, 0),
        0b0010 => (b, 0),
        0b0011 => (a, b),
        0b0101 => (a, c),
        0b1010 => (b, d),
        _ => (0, 0),
    };
    let [to_first, to_second] = &mut long.paths;
    long.lengths = [
        UserAddress(first).copy_string_to(to_first),
        UserAddress(second).copy_string_to(to_second),
    ];
}
