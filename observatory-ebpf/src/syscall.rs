//! The `syscall` surface, and the hot path: these two programs run on every call on the host.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{AbiCode, Change, Event, Key, Name, OutcomeCode, Shared, Trigger};

use crate::{
    adopt,
    call::{EXECVE, IOCTL, detail, opens_a_file},
    classic::classic_tracepoint,
    count::count,
    filter,
    kernel::{Task, now},
    member::{FirstExit, Member},
    path, refusal, report, roles,
    shared::{self, config},
    trace,
};

const KVM_RUN: u64 = 0xae80;
/// It has this number in every ABI.
const LANDLOCK_RESTRICT_SELF: u32 = 446;
/// What `rt_sigreturn` leaves as the syscall number.
const NO_SYSCALL: u32 = u32::MAX;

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
    let member = adopt::current_member(task)?;
    let shared = shared::running()?;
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
    if event == IOCTL && !member.has_run_kvm.get() && detail(shared, task, event) == Some(KVM_RUN) {
        first_kvm_run(shared, task, member);
    }
    // Number and ABI are kept from here: `rt_sigreturn` and `execve` change them.
    let call = Key { context: member.context(shared), event, detail: 0 };
    // A `None` must not live across a call: the verifier refuses to spill its undefined value.
    let call = call.with_detail(detail(shared, task, event));
    member.call.store(&call);
    if config!(lean) != 0 {
        count(shared, &call);
        trace::event(shared, &call, 0);
        return Some(());
    }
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
    if key.is_coarse() {
        // If the kernel has read the argument, its page is resident now.
        key = key.with_detail(detail(shared, task, key.event));
    }
    // The value of `rt_sigreturn` is that of the call that the signal interrupted.
    let restored =
        value < 0 && task.registers().number() == NO_SYSCALL && key.event.number() != NO_SYSCALL;
    key.event =
        if restored { key.event.ended(OutcomeCode::OK, 0) } else { key.event.returned(value) };
    if key.event.number() == LANDLOCK_RESTRICT_SELF && value == 0 {
        restricted(task, member, key.event.abi());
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

#[inline(never)]
fn first_kvm_run(shared: &Shared, task: Task, member: &Member) {
    member.has_run_kvm.set(true);
    if roles::apply(shared, task, member, Trigger::KVM_RUN, &Name::default()) {
        report::change(shared, task, member, Change::ROLE);
    }
}

/// Without a ruleset, the call only changes what Landlock logs.
#[inline(always)]
fn restricted(task: Task, member: &Member, abi: AbiCode) {
    if task.registers().arg::<0>(abi) as i32 >= 0 {
        member.has_landlock.set(true);
    }
}
