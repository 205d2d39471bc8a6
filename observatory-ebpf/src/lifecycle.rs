//! Follows tasks from birth to exit.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{
    Change, Event, Name, OutcomeCode, PhaseCode, Shared, TaskReport, Trigger,
};

use crate::{
    adopt,
    count::shared_count,
    filter,
    kernel::{Address, Task},
    member::Member,
    refusal, report, roles,
    shared::{self, config},
    syscall::is_exec,
    trace,
};

const CLONE_THREAD: u64 = 0x1_0000;

/// Unlike the fork tracepoint, this one also sees the workers of io_uring and vhost.
#[btf_tracepoint]
pub fn task_newtask(context: BtfTracePointContext) -> i32 {
    born(Task::new(context.arg(0)), context.arg(1));
    0
}

#[inline(always)]
fn born(task: Task, flags: u64) -> Option<()> {
    let shared = shared::running()?;
    let Some(creator) = Member::of(Task::current()) else { return spawned(shared, task) };
    let call = &mut creator.call;
    let spec = &shared.details[Shared::detail_index(call.event.abi(), call.event.number())];
    if spec.indirect != 0 {
        *call = call.with_detail(Some(spec.pack([flags, 0, 0])));
    }
    let member = Member::enrol(shared, task, creator.identity)?;
    (member.creator, member.held, member.unnamed) = (creator.serial, creator.held, 1);
    (member.filter, member.stack) = (creator.filter, creator.stack);
    if flags & CLONE_THREAD == 0 {
        roles::apply(shared, task, member, Trigger::FORK, &Name::default());
    }
    report::change(shared, task, member, Change::BORN);
    Some(())
}

/// Enrols a command that the recorder is starting, before it has run at all.
#[inline(always)]
fn spawned(shared: &Shared, task: Task) -> Option<()> {
    let spawner = shared.spawner.load(Relaxed);
    if spawner == 0 || spawner != Task::current().tid() {
        return None;
    }
    let member = Member::enrol(shared, task, shared.spawned)?;
    (member.held, member.first_exec) = (1, 1);
    report::change(shared, task, member, Change::BORN);
    Some(())
}

#[btf_tracepoint]
pub fn sched_process_exec(context: BtfTracePointContext) -> i32 {
    executed(&context);
    0
}

#[inline(always)]
fn executed(context: &BtfTracePointContext) -> Option<()> {
    let task = Task::current();
    let shared = shared::running()?;
    let member = Member::of(task).or_else(|| adopt::ran_awaited(shared, task))?;
    let name = task.name();
    let ruled = core::mem::take(&mut member.first_exec) != 0
        || roles::apply(shared, task, member, Trigger::EXEC_AS, &task.command_line().0.name())
        || roles::apply(shared, task, member, Trigger::EXEC, &name);
    if !ruled && member.identity.role.is_program() {
        member.identity.role = roles::of_program(shared, &name);
    }
    if config!(verbose) != 0 {
        let (serial, role) = (member.serial, member.identity.role.0);
        aya_log_ebpf::debug!(context, target: "observatory", "exec: task {} has role {}", serial, role);
    }
    report::exec(shared, task, member);
    Some(())
}

#[btf_tracepoint]
pub fn task_rename(context: BtfTracePointContext) -> i32 {
    renamed(Task::new(context.arg(0)), Address(context.arg(1)));
    0
}

#[inline(always)]
fn renamed(task: Task, name: Address) -> Option<()> {
    let (member, shared) = (Member::of(task)?, shared::running()?);
    if is_exec(member.call.event) || member.held != 0 {
        return None;
    }
    let name = name.name();
    // Once guest code runs, a thread that it has taken over must not pass as another.
    if member.unnamed != 0 || member.identity.sandbox == 0 || member.awaits_guest(shared) {
        roles::apply(shared, task, member, Trigger::RENAME, &name);
    }
    report::send(shared, false, |report: &mut TaskReport| {
        report::describe(shared, report, task, member, Change::RENAME);
        // The task still has its old name.
        report.name = name;
    });
    Some(())
}

/// A thread can be given a filter in its sleep, and be killed before its next call. By the time that
/// it exits, recent kernels have taken the filter away.
#[btf_tracepoint]
pub fn signal_deliver(_: BtfTracePointContext) -> i32 {
    let task = Task::current();
    if let Some(member) = Member::of(task).filter(|member| member.held == 0)
        && let Some(shared) = shared::running()
    {
        filter::notice(shared, task, member);
    }
    0
}

#[btf_tracepoint]
pub fn sched_process_exit(_: BtfTracePointContext) -> i32 {
    exited(Task::current());
    0
}

#[inline(always)]
fn exited(task: Task) -> Option<()> {
    let (member, shared) = (Member::of(task)?, shared::running()?);
    filter::notice(shared, task, member);
    if config!(lean) == 0 {
        refusal::task_exit(shared, task, member);
        let mut key = member.call;
        member.call.event = Event::NONE;
        if key.event != Event::NONE {
            key.event = key.event.ended(OutcomeCode::UNFINISHED, 0);
            shared_count(shared, &key);
            trace::event(shared, &key, 0);
        }
    } else if task.is_killed_by_seccomp() && member.stack == 0 {
        // It died at the first call under its filter, and `--lean` had no chance to read that.
        member.stack = filter::UNREAD;
    }
    let sandbox = member.sandbox(shared);
    if sandbox.anchor.load(Relaxed) == task.host_pid() && task.ends_process() {
        roles::enter_phase(shared, member, PhaseCode::TEARDOWN);
    }
    report::change(shared, task, member, Change::EXIT);
    member.leave(shared);
    Some(())
}
