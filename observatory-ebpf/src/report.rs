//! Tells the host about rare things, through the ring buffer.

use aya_ebpf::{
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP},
    macros::map,
    maps::RingBuf,
};
use observatory_common::kernel::{
    Change, ExecReport, LaunchReport, Loss, ReportKind, Shared, TaskReport,
};

use crate::{
    kernel::{Task, now},
    member::Member,
    shared::lose,
};

/// The host looks every tick anyway. It is woken sooner only when this many bytes wait.
const WAKE_AT_BYTES: u64 = 128 << 10;

/// The loader sets the size.
#[map]
static REPORTS: RingBuf = RingBuf::with_byte_size(4096, 0);

/// Sends a report about the sandbox in this slot. `fill` writes it in place, whole. Returns whether
/// there was room.
#[inline(always)]
pub fn send<T: 'static>(
    shared: &Shared,
    sandbox: u16,
    urgent: bool,
    fill: impl FnOnce(&mut T),
) -> bool {
    let wake = urgent || REPORTS.query(BPF_RB_AVAIL_DATA.into()) > WAKE_AT_BYTES;
    let Some(mut entry) = REPORTS.reserve::<T>(0) else {
        lose(shared, sandbox, Loss::Report);
        return false;
    };
    // SAFETY: reports are all integers, and the ring's memory is initialised.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(if wake { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
    true
}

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
    report.serial = member.serial;
    report.creator = member.creator;
    report.tid = task.tid();
    report.pid = task.pid();
    report.parent_pid = task.parent_pid();
    report.stack = member.stack;
    report.identity = member.identity;
    report.is_early = (member.awaits_guest(shared) || task.is_ended_by_exec()).into();
    report.is_held = member.held.into();
    report.name = task.name();
    report.call = member.call;
    task.credentials(&mut report.credentials);
    report.credentials.has_landlock = member.has_landlock.into();
}

#[inline(never)]
pub fn change(shared: &Shared, task: Task, member: &Member, change: Change) {
    send(shared, member.identity.sandbox, false, |report| {
        describe(shared, report, task, member, change)
    });
}

/// Urgent, since the host can read the task's LSM label only while it lives.
#[inline(always)]
pub fn exec(shared: &Shared, task: Task, member: &Member) {
    send(shared, member.identity.sandbox, true, |report: &mut ExecReport| {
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
    send(shared, member.identity.sandbox, true, |report: &mut LaunchReport| {
        (report.kind, report.pid) = (ReportKind::LAUNCH, task.pid());
        report.identity = member.identity;
        let (start, length) = task.command_line();
        let kept = (length as usize).min(report.command.len());
        report.length = if start.copy_to(&mut report.command[..kept]) { length } else { 0 };
    });
}
