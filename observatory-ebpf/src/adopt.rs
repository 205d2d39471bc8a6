//! Begins to follow tasks that we did not start.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{
    helpers::generated::bpf_current_task_under_cgroup,
    macros::map,
    maps::{CgroupArray, HashMap},
};
use observatory_common::kernel::{Change, Found, Identity, Key, RoleId, Shared, Traits, Trigger};

use crate::{
    count::shared_count,
    filter,
    kernel::{Task, now},
    member::Member,
    report, roles,
    shared::{self, config},
    snapshot::TaskIteration,
    syscall::EXECVE,
};

/// The running threads that the host wants followed, by id. The loader sets the size.
#[map]
static FOUND: HashMap<u32, Found> = HashMap::with_max_entries(1, 0);

/// Tasks in this cgroup, or below it, are followed while [`Shared::adopting`] is set.
#[map]
static CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);

/// Enrols the threads in [`FOUND`], and writes one word for each that was not a member yet.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn enrol_found(iteration: &TaskIteration) -> i32 {
    if let Some(task) = iteration.task().filter(|task| !task.is_exiting())
        && let Some(shared) = shared::running()
        // SAFETY: the host changes the map only between runs of this program.
        && let Some(found) = unsafe { FOUND.get(task.tid()) }
        && let Some(member) = Member::enrol(shared, task, found.identity)
    {
        if task.is_exiting() {
            // It may have passed the exit tracepoint just before it became a member.
            member.leave(shared);
            return 0;
        }
        if found.is_anchor != 0 {
            member.sandbox(shared).anchor.store(task.host_pid(), Relaxed);
        }
        announce(shared, task, member);
        iteration.write(&member.serial);
    }
    0
}

#[inline(always)]
fn announce(shared: &Shared, task: Task, member: &mut Member) {
    report::change(shared, task, member, Change::FOUND);
    filter::notice(shared, task, member);
}

/// Enrols a task that is entering a syscall, if it has joined the watched cgroup.
#[inline(always)]
pub fn joined_cgroup(task: Task) -> Option<&'static mut Member> {
    if config!(attaches) == 0 {
        return None;
    }
    let shared = shared::running().filter(|shared| shared.adopting.load(Relaxed) != 0)?;
    // SAFETY: the pointer is to a map of the type that the helper takes.
    if unsafe { bpf_current_task_under_cgroup((&raw const CGROUP).cast_mut().cast(), 0) } != 1 {
        return None;
    }
    adopt(shared, task);
    Member::of(task)
}

#[inline(never)]
fn adopt(shared: &Shared, task: Task) {
    if task.pid() == config!(recorder) {
        return;
    }
    let Some(member) = Member::enrol(shared, task, shared.adopted) else { return };
    let name = task.name();
    member.unnamed = 1;
    // It may have taken the name that gives it its role before it was moved here.
    if !roles::apply(shared, task, member, Trigger::RENAME, &name)
        && member.identity.role.is_program()
    {
        member.identity.role = roles::of_program(shared, &name);
    }
    announce(shared, task, member);
}

/// Enrols a task that has just run the awaited program, as if we had seen it enter its `execve`.
#[inline(always)]
pub fn ran_awaited(shared: &Shared, task: Task) -> Option<&'static mut Member> {
    if config!(attaches) == 0 || shared.awaiting.load(Relaxed) == 0 {
        return None;
    }
    let name = task.name();
    if name.0[0] != shared.awaited.0[0] || name.0[1] != shared.awaited.0[1] {
        return None;
    }
    let member = Member::enrol(shared, task, Identity::new(0, RoleId::ANY_PROGRAM, Traits::NONE))?;
    roles::apply(shared, task, member, Trigger::EXEC, &name);
    member.call = Key { context: member.context(shared), event: EXECVE, detail: 0 };
    (member.newborn, member.first_exec, member.entered_at) = (0, 1, now());
    if config!(lean) != 0 {
        shared_count(shared, &member.call);
    }
    Some(member)
}
