//! The `syscall` surface, and the hot path: these two programs run on every call on the host.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{AbiCode, Change, Event, Key, Name, OutcomeCode, Shared, Trigger};

use crate::{
    adopt,
    count::count,
    filter,
    kernel::{Registers, Task, UserAddress, now},
    member::Member,
    path, refusal, report, roles,
    shared::{self, config},
    trace,
};

pub const EXECVE: Event = Event::syscall(AbiCode::X86_64, 59);
const IOCTL: Event = Event::syscall(AbiCode::X86_64, 16);
const KVM_RUN: u64 = 0xae80;
/// What `rt_sigreturn` leaves as the syscall number.
const NO_SYSCALL: u32 = u32::MAX;

#[btf_tracepoint]
pub fn sys_enter(context: BtfTracePointContext) -> i32 {
    enter(Registers::new(context.arg(0)), context.arg::<u64>(1) as u32);
    0
}

#[btf_tracepoint]
pub fn sys_exit(context: BtfTracePointContext) -> i32 {
    exit(Registers::new(context.arg(0)), context.arg(1));
    0
}

#[inline(always)]
fn enter(registers: Registers, number: u32) -> Option<()> {
    let task = Task::current();
    let member = Member::of(task).or_else(|| adopt::joined_cgroup(task))?;
    let shared = shared::running()?;
    let event = task.syscall(number);
    if member.held != 0 {
        if event != EXECVE {
            return None;
        }
        member.held = 0;
    }
    member.newborn = 0;
    filter::notice(shared, task, member);
    let detail = detail(shared, event, registers);
    if event == IOCTL && detail == Some(KVM_RUN) && member.has_run_kvm == 0 {
        first_kvm_run(shared, task, member);
    }
    // Number and ABI are kept from here: `rt_sigreturn` and `execve` change them.
    member.call = Key { context: member.context(shared), event, detail: 0 }.with_detail(detail);
    if config!(lean) != 0 {
        count(shared, &member.call);
        trace::event(shared, &member.call, 0);
        return Some(());
    }
    if config!(traceable) != 0 && is_exec(event) {
        trace::before_exec(shared, &member.call);
    }
    if config!(latency) != 0 {
        member.entered_at = now();
    }
    Some(())
}

#[inline(always)]
fn exit(registers: Registers, value: i64) -> Option<()> {
    let task = Task::current();
    let member = Member::of(task).filter(|member| member.held == 0)?;
    let shared = shared::running()?;
    // If seccomp kills the thread at its next call, its filter is gone before we can look again.
    filter::notice(shared, task, member);
    let mut key = member.call;
    if key.event == Event::NONE {
        refusal::exit_without_entry(shared, task, member, value);
        return None;
    }
    member.call.event = Event::NONE;
    if key.is_coarse() {
        // If the kernel has read the argument, its page is resident now.
        key = key.with_detail(detail(shared, key.event, registers));
    }
    // The value of `rt_sigreturn` is that of the call that the signal interrupted.
    let restored =
        value < 0 && registers.number() == NO_SYSCALL && key.event.number() != NO_SYSCALL;
    key.event =
        if restored { key.event.ended(OutcomeCode::OK, 0) } else { key.event.returned(value) };
    if config!(latency) != 0 {
        key.event = key.event.took(now().wrapping_sub(member.entered_at));
    }
    count(shared, &key);
    trace::event(shared, &key, value);
    if opens_a_file(key.event) && value >= 0 && shared.paths_from_syscalls.load(Relaxed) != 0 {
        path::opened(shared, key.context, task.file(value as u32), 0);
    }
    Some(())
}

/// `open`, `creat`, `openat`, `open_by_handle_at` and `openat2`.
#[inline(always)]
fn opens_a_file(event: Event) -> bool {
    match event.abi() {
        AbiCode::I386 => matches!(event.number(), 5 | 8 | 295 | 342 | 437),
        _ => matches!(event.number(), 2 | 85 | 257 | 304 | 437),
    }
}

/// `execve` and `execveat`.
#[inline(always)]
pub fn is_exec(event: Event) -> bool {
    match event.abi() {
        AbiCode::I386 => matches!(event.number(), 11 | 358),
        AbiCode::X32 => matches!(event.number(), 520 | 545),
        _ => matches!(event.number(), 59 | 322),
    }
}

/// `None` if it is in memory that cannot be read from here.
#[inline(always)]
pub fn detail(shared: &Shared, event: Event, registers: Registers) -> Option<u64> {
    let abi = event.abi();
    let spec = &shared.details[Shared::detail_index(abi, event.number())];
    if spec.is_none() {
        return Some(0);
    }
    let mut first = registers.arg::<0>(abi);
    if spec.indirect != 0 && first != 0 {
        // The task could change this before the kernel reads it; `task_newtask` corrects it.
        let mut bytes = [0; 8];
        UserAddress(first).copy_to(&mut bytes).then_some(())?;
        first = u64::from_ne_bytes(bytes);
    }
    Some(spec.pack([first, registers.arg::<1>(abi), registers.arg::<2>(abi)]))
}

#[inline(never)]
fn first_kvm_run(shared: &Shared, task: Task, member: &mut Member) {
    member.has_run_kvm = 1;
    if roles::apply(shared, task, member, Trigger::KVM_RUN, &Name::default()) {
        report::change(shared, task, member, Change::ROLE);
    }
}
