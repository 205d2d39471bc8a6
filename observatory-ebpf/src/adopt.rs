//! Begins to follow tasks that we did not start.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    helpers::generated::bpf_current_task_under_cgroup,
    macros::map,
    maps::{CgroupArray, HashMap},
};
use observatory_common::kernel::{Change, Found, Identity, Key, Name, Shared, Trigger};

use crate::{
    call::EXECVE,
    confined,
    count::shared_count,
    filter,
    kernel::{Task, TaskIteration, now},
    member::{FirstExit, Member, OUTSIDE},
    report, roles,
    shared::{self, Step, config, repeat, unknown_zero},
};

/// How many generations may lie between a task and an ancestor that the host has found.
const MAX_GENERATIONS: u32 = 4096;

/// The running threads that the host wants followed, by id. The loader sets the size.
#[map]
static FOUND: HashMap<u32, Found> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// Tasks in this cgroup, or below it, are followed while [`Shared::adopting`] is set.
#[map]
static CGROUP: CgroupArray = CgroupArray::with_max_entries(1, 0);

#[inline(always)]
fn found(id: u32) -> Option<&'static Found> {
    // SAFETY: the map's memory outlives the program's run, and any bits are a valid value.
    unsafe { FOUND.get(id) }
}

/// Enrols the threads in [`FOUND`] and their descendants, and corrects the roles that it guessed on
/// an earlier run. It writes one word for each task that it changed.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub extern "C" fn enrol_found(iteration: &TaskIteration) -> i32 {
    if let Some(task) = iteration.task().filter(|task| !task.is_exiting())
        && let Some(shared) = shared::running()
        && let Some(member) = enrol_or_correct(shared, task)
    {
        iteration.write(&member.serial.get());
    }
    0
}

#[inline(always)]
fn enrol_or_correct(shared: &Shared, task: Task) -> Option<&'static Member> {
    let known = Member::of(task);
    let is_new = known.is_none();
    let member = known.or_else(|| descendant(shared, task, FirstExit::UNKNOWN))?;
    if task.is_exiting() {
        // It may have passed the exit tracepoint just before it became a member.
        member.leave(shared, task);
        return None;
    }
    let found = found(task.tid()).filter(|_| member.guessed.get());
    if let Some(found) = found.filter(|found| found.is_anchor != 0) {
        shared.sandbox(found.identity.sandbox).anchor.store(task.host_pid(), Relaxed);
    }
    let wanted = found.map_or(member.identity().to_bits(), |found| found.identity.to_bits());
    let is_corrected = wanted != member.identity().to_bits();
    if is_corrected {
        let identity = Identity::from_bits(wanted);
        member.move_to(shared, identity.sandbox);
        member.role.set(identity.role);
        member.traits.set(identity.traits);
        report::change(shared, task, member, Change::ROLE);
    }
    if config!(finds_sandboxes) != 0 && found.is_some_and(|found| found.has_namespaces != 0) {
        confined::claim_namespaces(shared, task, member);
    }
    (is_new || is_corrected).then_some(member)
}

/// Enrols a newborn whose creator the attach has not reached yet.
///
/// A task that was born before the attach began is on the list that [`enrol_found`] goes through,
/// and every later one comes here. So none is missed, however fast the tree forks.
#[inline(always)]
pub fn born_while_attaching(shared: &Shared, task: Task) {
    if config!(attaches) != 0 && shared.attaching.load(Relaxed) != 0 {
        descendant(shared, task, FirstExit::OF_CLONE);
    }
}

/// Enrols a task if it, its process or an ancestor is in [`FOUND`].
#[inline(always)]
fn descendant(shared: &Shared, task: Task, first_exit: FirstExit) -> Option<&'static Member> {
    let zero = unknown_zero(shared);
    let mut search = AncestorSearch { task: task.untyped(), identity: zero.into(), forks: zero };
    repeat(MAX_GENERATIONS, &mut search);
    let identity = Identity::from_bits(Some(search.identity).filter(|&bits| bits != 0)?);
    let member = Member::enrol(shared, task, identity, first_exit)?;
    if search.forks != 0 {
        roles::apply(shared, task, member, Trigger::FORK, &Name::default());
        roles::name_if_plain(shared, member, &task.name());
    }
    member.guessed.set(true);
    announce(shared, task, member);
    Some(member)
}

struct AncestorSearch {
    task: Task,
    /// The bits of the identity that was found, or 0.
    identity: u64,
    /// Nonzero if that is the identity of another process.
    forks: u32,
}

impl Step for AncestorSearch {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let pid = self.task.pid();
        // The recorder may well descend from its target.
        if pid == 0 || pid == config!(recorder) {
            return false;
        }
        if let Some(found) = found(self.task.tid()).or_else(|| found(pid)) {
            self.identity = found.identity.to_bits();
            return false;
        }
        (self.task, self.forks) = (self.task.parent(), self.forks | 1);
        true
    }
}

#[inline(always)]
fn announce(shared: &Shared, task: Task, member: &Member) {
    confined::settle(task, member);
    report::change(shared, task, member, Change::FOUND);
    filter::notice_from_outside(shared, task, member);
}

/// The current task as a member, which it becomes now if it has joined the watched cgroup.
#[inline(always)]
pub fn current_member(task: Task) -> Option<&'static Member> {
    Member::of_living(task).or_else(|| joined_cgroup(task))
}

#[inline(always)]
fn joined_cgroup(task: Task) -> Option<&'static Member> {
    if config!(attaches) == 0 {
        return None;
    }
    shared::running().filter(|shared| shared.adopting.load(Relaxed) != 0)?;
    // SAFETY: the pointer is to a map of the type that the helper takes.
    if unsafe { bpf_current_task_under_cgroup((&raw const CGROUP).cast_mut().cast(), 0) } != 1 {
        return None;
    }
    adopt_current();
    Member::of(task)
}

/// It is exported so that the verifier checks it once, and what follows only once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn adopt_current() -> u32 {
    let task = Task::current();
    if let Some(shared) = shared::running().filter(|_| task.pid() != config!(recorder))
        && let Some(member) = Member::enrol(shared, task, shared.adopted.load(), FirstExit::UNKNOWN)
    {
        if member.slot() == 0 && task.is_only_thread() {
            // A runtime stays outside its container's cgroup, and moves its child there.
            if roles::apply(shared, task, member, Trigger::EXEC, &task.parent().name()) {
                roles::apply(shared, task, member, Trigger::FORK, &Name::default());
            }
        }
        let name = task.name();
        member.unnamed.set(true);
        // It may have taken the name that gives it its role before it was moved here.
        roles::apply(shared, task, member, Trigger::RENAME, &name);
        roles::name_if_plain(shared, member, &name);
        announce(shared, task, member);
    }
    // The verifier wants a result from every exported function.
    0
}

/// Enrols a task that has just run the awaited program, as if we had seen it enter its `execve`.
#[inline(always)]
pub fn ran_awaited(shared: &Shared, task: Task) -> Option<&'static Member> {
    if config!(attaches) == 0 || shared.awaiting.load(Relaxed) == 0 {
        return None;
    }
    let (name, awaited) = (task.name(), shared.awaited.load());
    if name.0[0] != awaited.0[0] || name.0[1] != awaited.0[1] {
        return None;
    }
    let member = Member::enrol(shared, task, OUTSIDE, FirstExit::PAST)?;
    roles::apply(shared, task, member, Trigger::EXEC, &name);
    count_exec(shared, member);
    Some(member)
}

/// For a task that was enrolled inside its `execve`, and has its role: as if we had seen it enter.
#[inline(always)]
pub fn count_exec(shared: &Shared, member: &Member) {
    let call = Key { context: member.context(shared), event: EXECVE, detail: 0 };
    member.call.store(&call);
    member.first_exec.set(true);
    member.entered_at.set(now());
    if config!(lean) != 0 {
        shared_count(shared, &call);
    }
}
