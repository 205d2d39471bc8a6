//! Calls that never entered. Seccomp runs before `sys_enter`, so a refusal shows only as an exit.
//!
//! A tracer can skip a call too, and a return value does not tell one seccomp action from another.
//! So the task's own filters are run again here, and their verdict is checked against what happened.

use core::sync::atomic::Ordering::Relaxed;

use observatory_common::kernel::{
    Checks, Event, Key, Loss, OutcomeCode, RefusalReport, ReportKind, Shared, Traits, arch::IS_ARM,
};

use crate::{
    call,
    count::{count, shared_count},
    denial,
    kernel::{Task, now},
    member::{FirstExit, Member},
    report,
    shared::lose,
    trace,
    verdict::*,
};

/// Of one sandbox, so that its refusals leave room in its share of the ring for its other reports.
const MAX_REPORTS_PER_TICK: u32 = 4096;

/// The call as this verdict ends it, or `None` if the verdict lets it run.
#[inline(always)]
pub fn ended_by(call: Event, verdict: u32) -> Option<Event> {
    let outcome = match verdict & ACTION {
        ALLOW | LOG => return None,
        ERRNO => return Some(call.ended(OutcomeCode::ERRNO, errno(verdict))),
        TRAP => OutcomeCode::TRAP,
        NOTIFY => OutcomeCode::NOTIFY,
        TRACE => OutcomeCode::TRACE,
        KILL_THREAD => OutcomeCode::KILL_THREAD,
        _ => OutcomeCode::KILL_PROCESS,
    };
    Some(call.ended(outcome, 0))
}

#[inline(always)]
fn errno(verdict: u32) -> u16 {
    (verdict & !ACTION).min(MAX_ERRNO) as u16
}

#[inline(never)]
pub fn exit_without_entry(shared: &Shared, task: Task, member: &Member, value: i64) {
    let first_exit = member.first_exit.replace(FirstExit::PAST);
    // On Arm a new task starts without passing the tracepoint.
    if first_exit == FirstExit::OF_CLONE && !IS_ARM {
        return;
    }
    if task.is_killed_by_seccomp() {
        return killed(shared, task, member, IN_SYS_EXIT);
    }
    let mut key = skipped_call(shared, task, member);
    let number = task.registers().number();
    if !member.traits.get().has(Traits::INTERCEPTED) && !call::is_cancelled(task, number) {
        let refused = ended_by(key.event, verdict(key.event.abi().0, number, IN_SYS_EXIT));
        let is_what_happened = |refused: &Event| match refused.outcome() {
            OutcomeCode::ERRNO => value == -i64::from(refused.errno()),
            // A trap puts back what the result's register held: on x86, the call's number.
            OutcomeCode::TRAP if IS_ARM => {
                value as u32 == task.registers().arg::<0>(key.event.abi()) as u32
            }
            OutcomeCode::TRAP => value as u32 == number,
            outcome => !is_kill(outcome),
        };
        if let Some(refused) = refused.filter(is_what_happened) {
            key.event = refused;
            // A supervisor may well have answered with success.
            if refused.outcome() == OutcomeCode::TRAP || value < 0 {
                member.checks.set(Checks::NONE);
                denial::notice(&key);
            }
            return count_refusal(shared, task, member, &key, value);
        }
    }
    if first_exit == FirstExit::UNKNOWN {
        return;
    }
    if member.traits.get().has(Traits::INTERCEPTED) || task.is_traced() {
        key.event = key.event.ended(OutcomeCode::INTERCEPTED, 0);
    } else {
        lose(shared, member.slot(), Loss::Entry);
        key.event = key.event.returned(value);
    }
    count(shared, &key);
    trace::event(shared, &key, value);
}

/// A thread that seccomp kills among others never returns from its call. `program` is as for [`verdict`].
#[inline(always)]
pub fn notice_kill(shared: &Shared, task: Task, member: &Member, program: u32) {
    if task.is_killed_by_seccomp() && !member.killed.get() {
        killed(shared, task, member, program);
    }
}

#[inline(always)]
fn killed(shared: &Shared, task: Task, member: &Member, program: u32) {
    let mut key = skipped_call(shared, task, member);
    // Strict mode has no filter, and kills the thread. So does an exiting task, whose filter is gone.
    let outcome = match verdict(key.event.abi().0, task.registers().number(), program) & ACTION {
        KILL_THREAD | ALLOW => OutcomeCode::KILL_THREAD,
        _ => OutcomeCode::KILL_PROCESS,
    };
    key.event = key.event.ended(outcome, 0);
    count_refusal(shared, task, member, &key, 0);
}

#[inline(always)]
fn is_kill(outcome: OutcomeCode) -> bool {
    outcome == OutcomeCode::KILL_PROCESS || outcome == OutcomeCode::KILL_THREAD
}

#[inline(always)]
fn skipped_call(shared: &Shared, task: Task, member: &Member) -> Key {
    let event = task.syscall(task.registers().number());
    Key { context: member.context(shared), event, detail: 0 }
        .with_detail(call::detail(shared, task, event))
}

#[inline(always)]
pub fn count_refusal(shared: &Shared, task: Task, member: &Member, key: &Key, value: i64) {
    count_and_report(shared, task, member, key);
    trace::event(shared, key, value);
}

/// Every kill is reported, and of other refusals the first of each kind in a tick.
#[inline(never)]
fn count_and_report(shared: &Shared, task: Task, member: &Member, key: &Key) {
    let (is_new, is_kill) = (shared_count(shared, key), is_kill(key.event.outcome()));
    if is_kill {
        member.killed.set(true);
    } else if !is_new {
        return;
    } else if member.sandbox(shared).new_refusals.fetch_add(1, Relaxed) >= MAX_REPORTS_PER_TICK {
        return lose(shared, member.slot(), Loss::Refusal);
    }
    report::send(shared, key.context.sandbox(), is_kill, |report: &mut RefusalReport| {
        (report.kind, report.tid, report.time) = (ReportKind::REFUSAL, task.tid(), now());
        (report.key, report.name) = (*key, task.name());
        task.registers().args(key.event.abi(), &mut report.args);
    });
}
