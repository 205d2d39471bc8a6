//! Tells the host about rare things, through the ring buffer.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::RingBuf,
};
use bytemuck::Pod;
use observatory_common::kernel::{
    Change, ExecReport, LaunchReport, Loss, ReportKind, Resource, Shared, TaskReport,
};

use crate::{
    kernel::{Task, now},
    member::Member,
    ring,
    shared::{config, lose},
};

/// The host looks every tick anyway. It is woken sooner only when this many bytes wait.
const WAKE_AT_BYTES: u64 = 128 << 10;

/// The loader sets the size.
#[map]
static REPORTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Sends a report about the sandbox in this slot. `fill` writes it in place, whole, and must name
/// that slot. Returns whether there was room.
#[inline(always)]
pub fn send<T: Pod>(
    shared: &Shared,
    sandbox: u16,
    urgent: bool,
    fill: impl FnOnce(&mut T),
) -> bool {
    let wake = urgent || REPORTS.query(BPF_RB_AVAIL_DATA.into()) > WAKE_AT_BYTES;
    let wake = if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let budget = shared.budget(sandbox, Resource::REPORTS);
    let is_sent = ring::send(&REPORTS, budget, config!(report_bytes), wake, fill);
    if !is_sent {
        lose(shared, sandbox, Loss::Report);
    }
    is_sent
}

/// Fills in all but the identity.
#[inline(never)]
pub fn describe(
    shared: &Shared,
    report: &mut TaskReport,
    task: Task,
    member: &Member,
    change: Change,
) {
    report.kind = ReportKind::TASK;
    report.change = change;
    report.time = now();
    report.serial = member.serial.get();
    report.creator = member.creator.get();
    report.tid = task.tid();
    report.pid = task.pid();
    report.parent_pid = task.parent_pid();
    report.stack = member.stack.get();
    report.is_early = (member.awaits_guest(shared) || task.is_ended_by_exec()).into();
    report.is_held = member.held.get().into();
    report.name = task.name();
    report.call = member.call.load();
    task.credentials(&mut report.credentials);
    report.credentials.has_landlock = member.has_landlock.get().into();
}

/// Reports a change. `amend` may correct the description.
#[inline(always)]
pub fn send_task(
    shared: &Shared,
    task: Task,
    member: &Member,
    change: Change,
    amend: impl FnOnce(&mut TaskReport),
) {
    let (identity, stack) = (member.identity(), member.stack.get());
    send(shared, identity.sandbox, false, |report: &mut TaskReport| {
        report.identity = identity;
        describe(shared, report, task, member, change);
        // This report has its place in the ring already, perhaps ahead of that stack's pieces.
        if report.stack != stack {
            report.stack = TaskReport::CHANGING_STACK;
        }
        amend(report);
    });
}

#[inline(never)]
pub fn change(shared: &Shared, task: Task, member: &Member, change: Change) {
    send_task(shared, task, member, change, |_| {});
}

/// Urgent, since the host can read the task's LSM label only while it lives.
#[inline(always)]
pub fn exec(shared: &Shared, task: Task, member: &Member) {
    let identity = member.identity();
    send(shared, identity.sandbox, true, |report: &mut ExecReport| {
        report.task.identity = identity;
        describe(shared, &mut report.task, task, member, Change::EXEC);
        let (start, length) = task.command_line();
        // The environment follows the arguments, and must not be read.
        let kept = (length as usize).min(report.command.len());
        report.length = if start.copy_to(&mut report.command[..kept]) { length } else { 0 };
    });
}

/// The current task has opened a sandbox. Urgent, since the host can read a container's bundle only
/// while that exists.
#[inline(never)]
pub fn launch(shared: &Shared, task: Task, member: &Member) {
    let identity = member.identity();
    send(shared, identity.sandbox, true, |report: &mut LaunchReport| {
        report.identity = identity;
        (report.kind, report.pid) = (ReportKind::LAUNCH, task.pid());
        let (start, length) = task.command_line();
        let kept = (length as usize).min(report.command.len());
        report.length = if start.copy_to(&mut report.command[..kept]) { length } else { 0 };
    });
}
