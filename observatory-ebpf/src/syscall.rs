//! The `syscall` surface, and the hot path: these two programs run on every call on the host.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{Checks, Event, Key, LandlockCall, OutcomeCode};

use crate::{
    adopt,
    call::{EXECVE, IOCTL, NO_SYSCALL, detail, is_cancelled, opens_a_file},
    classic::classic_tracepoint,
    confined,
    count::count,
    denial, filter,
    kernel::{Task, now},
    landlock,
    member::{FirstExit, Member},
    path, refusal,
    shared::{self, config},
    trace, vm,
};

#[btf_tracepoint]
pub fn sys_enter(context: BtfTracePointContext) -> i32 {
    enter(context.arg::<u64>(1) as u32);
    0
}

#[btf_tracepoint]
pub fn sys_exit(context: BtfTracePointContext) -> i32 {
    exit(context.arg(1));
    0
}

classic_tracepoint! {
    fn classic_sys_enter(record) {
        enter(record.word::<1>() as u32);
    }
}

classic_tracepoint! {
    fn classic_sys_exit(record) {
        exit(record.word::<2>().cast_signed());
    }
}

#[inline(always)]
fn enter(number: u32) -> Option<()> {
    let task = Task::current();
    let member = adopt::current_member(task).or_else(|| stranger(task, number))?;
    let shared = shared::running().filter(|_| !is_cancelled(task, number))?;
    let event = task.syscall(number);
    if member.held.get() {
        if event != EXECVE {
            return None;
        }
        member.held.set(false);
    }
    member.first_exit.set(FirstExit::PAST);
    member.expect_no_hook(shared);
    filter::notice(shared, task, member);
    if event == IOCTL && !member.has_run_kvm.get() && vm::is_asked_for(task) {
        vm::notice_kvm_call();
    }

    // Number and ABI are kept from here: `rt_sigreturn` and `execve` change them.
    let call = Key { context: member.context(shared), event, detail: 0 };
    // A `None` must not live across a call: the verifier refuses to spill its undefined value.
    let call = call.with_detail(detail(shared, task, event));
    member.call.store(&call);
    if config!(lean) != 0 {
        if event.number() == LandlockCall::RESTRICT_SELF.0 {
            landlock::restricts(task, member, event.abi());
        }
        count(shared, &call);
        trace::event(shared, &call, 0);
        return Some(());
    }
    member.checks.set(Checks::NONE);
    trace::entry(shared, &call);
    if config!(latency) != 0 {
        member.entered_at.set(now());
    }
    Some(())
}

#[inline(always)]
fn exit(value: i64) -> Option<()> {
    let task = Task::current();
    // A refused call has only an exit, so a task may be met here first.
    let member = adopt::current_member(task).filter(|member| !member.held.get())?;
    let shared = shared::running()?;
    // If seccomp kills the thread at its next call, its filter is gone before we can look again.
    filter::notice(shared, task, member);
    let mut key = member.call.load();
    if key.event == Event::NONE {
        refusal::exit_without_entry(shared, task, member, value);
        return None;
    }
    member.call.clear_event();
    // Most calls need only to be counted, and so leave before the code for all the rest.
    if value >= 0
        && !key.is_coarse()
        && config!(latency) == 0
        && !trace::is_on(shared)
        && !landlock::is_its_call(key.event.number())
        && !opens_a_file(key.event)
    {
        count(shared, &Key { event: key.event.ended(OutcomeCode::OK, 0), ..key });
        return Some(());
    }
    if key.is_coarse() {
        // If the kernel has read the argument, its page is resident now.
        key = key.with_detail(detail(shared, task, key.event));
    }
    // The value of `rt_sigreturn` is that of the call that the signal interrupted.
    let restored =
        value < 0 && task.registers().number() == NO_SYSCALL && key.event.number() != NO_SYSCALL;
    key.event =
        if restored { key.event.ended(OutcomeCode::OK, 0) } else { key.event.returned(value) };
    if landlock::is_its_call(key.event.number()) && value >= 0 {
        landlock::report_landlock(key.event.abi().0, key.event.number(), value as u32);
    }
    if denial::may_be_one(value) && !restored {
        denial::notice(&key);
    }
    if config!(latency) != 0 {
        key.event = key.event.took(now().wrapping_sub(member.entered_at.get()));
    }
    count(shared, &key);
    trace::event(shared, &key, value);
    if opens_a_file(key.event) && value >= 0 && shared.paths_from_syscalls.load(Relaxed) != 0 {
        path::opened(shared, key.context, task.file(value as u32), 0);
    }
    Some(())
}

/// A task that is not followed may be about to become a sandbox.
#[inline(always)]
fn stranger(task: Task, number: u32) -> Option<&'static Member> {
    if config!(attaches) == 0 || config!(finds_sandboxes) == 0 {
        return None;
    }
    if number == LandlockCall::RESTRICT_SELF.0 {
        confined::note_landlock();
    } else if number == IOCTL.number() && vm::is_asked_for(task) {
        vm::notice_kvm_call();
        return Member::of(task);
    }
    None
}
