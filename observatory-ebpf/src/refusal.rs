//! Calls that never entered. Seccomp runs before `sys_enter`, so a refusal shows only as an exit.
//!
//! A tracer can skip a call too, and a return value does not tell one seccomp action from another.
//! So the task's own filters are run again here, and their verdict is checked against what happened.

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use observatory_common::kernel::{
    Key, Loss, OutcomeCode, RefusalReport, ReportKind, Shared, Traits,
};

use crate::{
    count::{count, shared_count},
    kernel::{Task, now},
    member::Member,
    report,
    shared::lose,
    syscall, trace,
    verdict::*,
};

/// The refusals that have been reported once. Later ones are only counted.
#[map]
static REPORTED: HashMap<Key, u8> = HashMap::with_max_entries(1024, 0);

#[inline(never)]
pub fn exit_without_entry(shared: &Shared, task: Task, member: &mut Member, value: i64) {
    if core::mem::take(&mut member.newborn) != 0 {
        return;
    }
    if task.is_killed_by_seccomp() {
        return killed(shared, task, member, IN_SYS_EXIT);
    }
    let mut key = skipped_call(shared, task, member);
    if member.identity.traits.has(Traits::INTERCEPTED) {
        key.event = key.event.ended(OutcomeCode::INTERCEPTED, 0);
        count(shared, &key);
        return trace::event(shared, &key, value);
    }
    let verdict = verdict(key.event.abi().0, IN_SYS_EXIT);
    let errno = (verdict & !ACTION).min(MAX_ERRNO);
    key.event = match verdict & ACTION {
        ERRNO if value == -i64::from(errno) => key.event.ended(OutcomeCode::ERRNO, errno as u16),
        // A trap puts the call's number back where the result would be.
        TRAP if value as u32 == task.registers().number() => key.event.ended(OutcomeCode::TRAP, 0),
        NOTIFY => key.event.ended(OutcomeCode::NOTIFY, 0),
        TRACE => key.event.ended(OutcomeCode::TRACE, 0),
        _ if task.is_traced() => key.event.ended(OutcomeCode::INTERCEPTED, 0),
        _ => {
            lose(shared, Loss::Entry);
            key.event.returned(value)
        }
    };
    shared_count(shared, &key);
    trace::event(shared, &key, value);
    if key.event.outcome().is_refusal() && REPORTED.get_ptr(key).is_none() {
        if REPORTED.insert(key, 0, BPF_NOEXIST.into()).is_ok() {
            report_refusal(shared, task, &key);
        } else if REPORTED.get_ptr(key).is_none() {
            lose(shared, Loss::Refusal);
        }
    }
}

/// A thread that seccomp kills among others never returns from its call.
#[inline(always)]
pub fn task_exit(shared: &Shared, task: Task, member: &mut Member) {
    if task.is_killed_by_seccomp() && member.killed == 0 {
        killed(shared, task, member, IN_TASK_EXIT);
    }
}

#[inline(always)]
fn killed(shared: &Shared, task: Task, member: &mut Member, program: u32) {
    member.killed = 1;
    let mut key = skipped_call(shared, task, member);
    // Strict mode has no filter, and kills the thread. So does an exiting task, whose filter is gone.
    let outcome = match verdict(key.event.abi().0, program) & ACTION {
        KILL_THREAD | ALLOW => OutcomeCode::KILL_THREAD,
        _ => OutcomeCode::KILL_PROCESS,
    };
    key.event = key.event.ended(outcome, 0);
    shared_count(shared, &key);
    trace::event(shared, &key, 0);
    report_refusal(shared, task, &key);
}

#[inline(always)]
fn skipped_call(shared: &Shared, task: Task, member: &Member) -> Key {
    let registers = task.registers();
    let event = task.syscall(registers.number());
    Key { context: member.context(shared), event, detail: 0 }
        .with_detail(syscall::detail(shared, event, registers))
}

#[inline(never)]
fn report_refusal(shared: &Shared, task: Task, key: &Key) {
    report::send(shared, true, |report: &mut RefusalReport| {
        (report.kind, report.tid, report.time) = (ReportKind::REFUSAL, task.tid(), now());
        (report.key, report.name) = (*key, task.name());
        task.registers().args(key.event.abi(), &mut report.args);
    });
}
