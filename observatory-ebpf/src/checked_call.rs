//! Stands in for the syscall tracepoints, when nothing is attached to them.
//!
//! At a security check, or at a rare tracepoint, the task's registers still say which call it is in.
//! So the calls that reach one are seen, and no other call on the host takes the tracepoints' slow path.

use observatory_common::kernel::{Key, LandlockCall};

use crate::{
    adopt,
    call::{IOCTL, NO_SYSCALL, detail},
    confined,
    count::shared_count,
    filter,
    kernel::Task,
    landlock,
    member::Member,
    refusal,
    shared::{self, config},
    vm,
};

const ASKS_FOR_VM: u32 = 1;

/// Does for the current task what `sys_enter` would have done.
#[inline(always)]
pub fn notice() {
    notice_and_tell();
}

#[inline(always)]
fn notice_and_tell() -> u32 {
    if config!(without_syscalls) == 0 {
        return 0;
    }
    // It may have joined the watched cgroup. There is no room on the stack to enrol it further in.
    adopt::current_member(Task::current());
    notice_checked_call()
}

/// As [`notice`], where the call may be an `ioctl`. All frames of a call chain share 512 bytes, so only
/// a program with a small one can go on to open a VM's sandbox.
#[inline(always)]
pub fn notice_with_vms() {
    if notice_and_tell() == ASKS_FOR_VM {
        vm::notice_kvm_call();
    }
}

/// The current task has run a program, and has its role.
#[inline(always)]
pub fn end_exec(member: &Member) {
    if config!(without_syscalls) != 0 {
        member.held.set(false);
        // For the filters of a task that was not followed until now.
        notice_checked_call();
        member.call.clear_event();
    }
}

/// Counts it if seccomp is killing the current task. `program` is as for [`crate::verdict::verdict`].
#[inline(always)]
pub fn notice_kill(program: u32) {
    if config!(without_syscalls) != 0 {
        notice_unseen_kill(program);
    }
}

/// It is exported so that the verifier checks it once, and the loader can leave it out.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn notice_unseen_kill(program: u32) -> u32 {
    let task = Task::current();
    let Some(member) = Member::of(task) else { return 0 };
    let Some(shared) = shared::running() else { return 0 };
    refusal::notice_kill(shared, task, member, program);
    1
}

/// It is exported so that the verifier checks it once, and the loader can leave it out.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn notice_checked_call() -> u32 {
    let task = Task::current();
    // The registers of a task that is dying hold a call that is over, or that never began.
    let number = match task.is_exiting() || task.is_killed_by_seccomp() {
        true => NO_SYSCALL,
        false => task.registers().number(),
    };
    let is_for_vm = number == IOCTL.number() && vm::is_asked_for(task);
    let is_news = match Member::of_living(task) {
        Some(member) => checked(task, member, number).is_some() && !member.has_run_kvm.get(),
        None if config!(attaches) != 0 && config!(finds_sandboxes) != 0 => {
            if number == LandlockCall::RESTRICT_SELF.0 {
                confined::note_landlock();
            }
            true
        }
        None => false,
    };
    if is_for_vm && is_news { ASKS_FOR_VM } else { 0 }
}

/// `None` if the member is in no call that counts.
#[inline(always)]
fn checked(task: Task, member: &Member, number: u32) -> Option<()> {
    let shared = shared::running().filter(|_| !member.held.get() && !member.interrupted.get())?;
    if number == NO_SYSCALL {
        member.call.clear_event();
        return None;
    }
    filter::notice(shared, task, member);
    let event = task.syscall(number);
    if event.number() == LandlockCall::RESTRICT_SELF.0 {
        landlock::restricts(task, member, event.abi());
    }
    let call = Key { context: member.context(shared), event, detail: 0 };
    let call = call.with_detail(detail(shared, task, event));
    // One call can pass many checks, and a repeat of it looks the same.
    let last = member.call.load();
    if last.event == call.event && last.detail == call.detail && last.context == call.context {
        return Some(());
    }
    member.call.store(&call);
    if shared.may_be_risky[event.abi().table_index(event.number())] != 0 {
        shared_count(shared, &call);
    }
    Some(())
}
