//! Finds a virtual machine by its calls to KVM, whatever program makes them.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::map, maps::LruHashMap};
use observatory_common::kernel::{
    AbiCode, Change, Discovery, Field, Name, Shared, Trigger, surface::CHARACTER_DEVICE,
};

use crate::{
    confined::{self, Entrance},
    kernel::{Task, TaskIteration},
    member::{FirstExit, Member, OUTSIDE},
    path, report, roles,
    shared::{self, config},
};

const KVM_CREATE_VM: u32 = 0xae01;
const KVM_RUN: u32 = 0xae80;
/// The number of /dev/kvm, as the kernel keeps it.
const KVM_DEVICE: u64 = 10 << 20 | 232;

/// The processes that have opened a sandbox here, by when they began. The loader sets the size.
#[map]
static MONITORS: LruHashMap<u64, Entrance> = LruHashMap::with_max_entries(1, 0);

/// Whether the `ioctl` that the task is entering makes or runs a VM.
#[inline(always)]
pub fn is_asked_for(task: Task) -> bool {
    matches!(task.registers().arg::<1>(AbiCode::NATIVE) as u32, KVM_CREATE_VM | KVM_RUN)
}

/// For the current task, if it [`is_asked_for`]. It need not be followed yet.
///
/// It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn notice_kvm_call() -> u32 {
    notice().is_some().into()
}

#[inline(always)]
fn notice() -> Option<()> {
    let (task, shared) = (Task::current(), shared::running()?);
    let is_run = task.registers().arg::<1>(AbiCode::NATIVE) as u32 == KVM_RUN;
    if config!(finds_sandboxes) != 0 && join(shared, task).is_none() && !is_run {
        open(shared, task);
    }
    let member = Member::of(task).filter(|_| is_run)?;
    member.has_run_kvm.set(true);
    if roles::apply(shared, task, member, Trigger::KVM_RUN, &Name::default()) {
        report::change(shared, task, member, Change::ROLE);
    }
    Some(())
}

#[inline(always)]
fn open(shared: &Shared, task: Task) -> Option<()> {
    let file = task.file(task.registers().arg::<0>(AbiCode::NATIVE) as u32);
    let (kind, number) = path::device(file.follow(Field::FileInode))?;
    if kind != CHARACTER_DEVICE || number != KVM_DEVICE {
        return None;
    }
    if Discovery(shared.discovery.load(Relaxed)) == Discovery::ALL
        && task.pid() != config!(recorder)
    {
        follow(shared, task);
    }
    let member = Member::of(task)?;
    roles::apply(shared, task, member, Trigger::CREATE_VM, &Name::default()).then_some(())?;
    remember(shared, task, member);
    report::change(shared, task, member, Change::FOUND);
    report::launch(shared, task, member);
    Some(())
}

/// Apart from its caller, since all frames of a call chain share 512 bytes.
#[inline(never)]
fn remember(shared: &Shared, task: Task, member: &Member) {
    let _ = MONITORS.insert(task.start_of_process(), Entrance::of(shared, member), 0);
}

#[inline(always)]
fn follow(shared: &Shared, task: Task) {
    if let Some(member) = Member::enrol(shared, task, OUTSIDE, FirstExit::UNKNOWN) {
        confined::settle(task, member);
    }
}

/// Puts a thread into the sandbox that its process has opened. `None` if there is none.
#[inline(always)]
fn join(shared: &Shared, task: Task) -> Option<()> {
    // SAFETY: the map's memory outlives the program's run, and any bits are a valid value.
    let identity = unsafe { MONITORS.get(task.start_of_process()) }?.identity(shared)?;
    follow(shared, task);
    let member = Member::of(task)?;
    if u32::from(member.slot()) == shared.sandbox(identity.sandbox).parent.load(Relaxed) {
        member.move_to(shared, identity.sandbox);
        member.take_role(identity.role, identity.traits);
        report::change(shared, task, member, Change::FOUND);
    }
    Some(())
}

/// The threads that a process had before it made its VM share that VM's memory, so they join it.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn enrol_monitors(iteration: &TaskIteration) -> i32 {
    if let Some(task) = iteration.task().filter(|task| !task.is_exiting())
        && let Some(shared) = shared::running()
    {
        join(shared, task);
    }
    0
}
