//! Follows tasks from birth to exit.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use observatory_common::kernel::{
    Change, Event, Field, Name, OutcomeCode, PhaseCode, Shared, TaskReport, Trigger,
};

use crate::{
    adopt,
    call::is_exec,
    checked_call,
    classic::classic_tracepoint,
    confined,
    count::shared_count,
    filter,
    kernel::{Address, Task},
    launch,
    member::{self, FirstExit, Member},
    refusal, report, roles,
    shared::{self, Step, config, repeat},
    trace,
    verdict::{IN_SYS_EXIT, IN_TASK_EXIT},
};

/// The most threads that a process can have.
const MAX_THREADS: u32 = 1 << 22;

/// Unlike the fork tracepoint, this one also sees the workers of io_uring and vhost.
#[btf_tracepoint]
pub fn task_newtask(context: BtfTracePointContext) -> i32 {
    cloned(context.arg(1));
    born(Task::new(context.arg(0)));
    0
}

classic_tracepoint! {
    /// It does not get the new task, so it is attached together with [`sched_wakeup_new`].
    fn classic_task_newtask(record) {
        cloned(record.fields().get(Field::CloneFlags));
    }
}

/// The creator wakes every new task with interrupts off, so this program is never preempted.
#[btf_tracepoint]
pub fn sched_wakeup_new(context: BtfTracePointContext) -> i32 {
    born(Task::new(context.arg(0)));
    0
}

/// `clone3` has its flags in memory, where they could have changed since we read them.
#[inline(always)]
fn cloned(flags: u64) -> Option<()> {
    checked_call::notice();
    let (call, shared) = (&Member::of(Task::current())?.call, shared::running()?);
    let spec = &shared.details[call.event().abi().table_index(call.event().number())];
    if spec.indirect != 0 {
        let read = call.load();
        let real = read.with_detail(Some(spec.pack([flags, 0, 0])));
        call.store(&real);
        if config!(without_syscalls) != 0 && real.detail != read.detail {
            shared_count(shared, &real);
        }
    }
    Some(())
}

#[inline(always)]
fn born(task: Task) -> Option<()> {
    let (shared, current) = (shared::running()?, Task::current());
    let Some(creator) = Member::of(current) else {
        Member::forget_earlier(task);
        adopt::born_while_attaching(shared, task);
        return spawned(shared, task);
    };
    let member = Member::enrol(shared, task, creator.identity(), FirstExit::OF_CLONE)?;
    member.creator.set(creator.serial.get());
    member.held.set(creator.held.get());
    member.unnamed.set(true);
    member.filter.set(creator.filter.get());
    member.stack.set(creator.stack.get());
    member.guessed.set(creator.guessed.get());
    member.has_landlock.set(creator.has_landlock.get());
    member.has_new_landlock.set(creator.has_new_landlock.get());
    member.filter_at_exec.set(creator.filter_at_exec.get());
    member.namespaces_at_exec.set(creator.namespaces_at_exec.get());
    if task.host_pid() != current.host_pid() {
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
    let member = Member::enrol(shared, task, shared.spawned.load(), FirstExit::OF_CLONE)?;
    member.held.set(true);
    member.first_exec.set(true);
    report::change(shared, task, member, Change::BORN);
    Some(())
}

#[btf_tracepoint]
pub fn sched_process_exec(_: BtfTracePointContext) -> i32 {
    executed();
    0
}

classic_tracepoint! {
    fn classic_sched_process_exec(_) {
        executed();
    }
}

#[inline(always)]
fn executed() -> Option<()> {
    checked_call::notice();
    let task = Task::current();
    let shared = shared::running()?;
    let known = Member::of(task);
    let before = known.filter(|it| !it.first_exec.get()).map_or(0, Member::slot);
    let may_open =
        before == 0 || known.is_some_and(|it| roles::may_open(shared, it, Trigger::EXEC));
    let mut has_joined = config!(joins_commands) != 0 && may_open && launch::place_command() != 0;
    let is_new = config!(attaches) != 0
        && config!(finds_sandboxes) != 0
        && Member::of(task).is_none()
        && confined::follow_if_confined() != 0;
    let member = Member::of(task).or_else(|| adopt::ran_awaited(shared, task))?;

    let ruled =
        member.first_exec.replace(false) || roles::apply_at_exec(shared, task, member, may_open);
    has_joined |= config!(finds_sandboxes) != 0 && confined::place_confined(ruled.into()) != 0;
    if !ruled {
        roles::name_after_program(shared, task, member);
    }
    if is_new {
        count_first_exec(shared, member);
    }
    if config!(verbose) != 0 {
        log_exec(member.serial.get(), member.role.get().0);
    }
    report::exec(shared, task, member);
    if !has_joined && member.slot() != before {
        report::launch(shared, task, member);
    }
    checked_call::end_exec(member);
    Some(())
}

/// It is exported so that the loader can leave it out.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn log_exec(serial: u64, role: u16) -> u32 {
    aya_log_ebpf::debug!(&(), target: "observatory", "exec: task {} has role {}", serial, role);
    role.into()
}

/// Apart from its caller, since all frames of a call chain share 512 bytes.
#[inline(never)]
fn count_first_exec(shared: &Shared, member: &Member) {
    adopt::count_exec(shared, member);
    member.first_exec.set(false);
}

#[btf_tracepoint]
pub fn task_rename(context: BtfTracePointContext) -> i32 {
    renamed(Task::new(context.arg(0)), Address(context.arg(1)), Member::of);
    0
}

classic_tracepoint! {
    /// It needs members to be in the hash map.
    fn classic_task_rename(record) {
        if let Some(task) = own_thread(record.fields().get(Field::RenamedTask)) {
            renamed(task, record.fields().field(Field::NewName), Member::of_untyped);
        }
    }
}

/// The thread of the current process that has this id: itself, or another if the process is followed.
/// No task can rename a thread of another process.
#[inline(always)]
fn own_thread(host_tid: u32) -> Option<Task> {
    let current = Task::current();
    if current.host_tid() == host_tid {
        return Some(current.untyped());
    }
    Member::of(current)?;
    let head = current.thread_list();
    let mut search = ThreadSearch { head, entry: head, task: current.untyped(), host_tid };
    repeat(MAX_THREADS, &mut search);
    (search.task.host_tid() == host_tid).then_some(search.task)
}

struct ThreadSearch {
    head: Address,
    entry: Address,
    task: Task,
    host_tid: u32,
}

impl Step for ThreadSearch {
    /// From the newest back, since a thread is mostly named as it starts.
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        if self.task.host_tid() == self.host_tid {
            return false;
        }
        self.entry = self.entry.follow(Field::ListPrevious);
        let is_thread = self.entry != self.head && self.entry != Address::NULL;
        if is_thread {
            self.task = Task::in_thread_list(self.entry);
        }
        is_thread
    }
}

#[inline(always)]
fn renamed(
    task: Task,
    name: Address,
    find: impl Fn(Task) -> Option<&'static Member>,
) -> Option<()> {
    checked_call::notice();
    if config!(joins_commands) != 0 && task.host_tid() == Task::current().host_tid() {
        launch::follow_if_named_as_runtime(name.untyped().0);
    }
    let (member, shared) = (find(task)?, shared::running()?);
    if is_exec(member.call.event()) || member.held.get() || member.has_exited() {
        return None;
    }
    let (name, before) = (name.name(), member.slot());
    // Once guest code runs, a thread that it has taken over must not pass as another.
    if member.unnamed.get() || member.slot() == 0 || member.awaits_guest(shared) {
        roles::apply(shared, task, member, Trigger::RENAME, &name);
    }
    report::send_task(shared, task, member, Change::RENAME, |report| {
        // The task still has its old name.
        report.name = name;
    });
    if member.slot() != before {
        report::launch(shared, task, member);
    }
    Some(())
}

/// A thread can be given a filter in its sleep, and be killed before its next call. By the time that
/// it exits, recent kernels have taken the filter away.
#[btf_tracepoint]
pub fn signal_deliver(_: BtfTracePointContext) -> i32 {
    let task = Task::current();
    if let Some(member) = Member::of_living(task).filter(|member| !member.held.get())
        && let Some(shared) = shared::running()
    {
        filter::notice(shared, task, member);
        checked_call::notice_kill(IN_SYS_EXIT);
    }
    0
}

#[btf_tracepoint]
pub fn sched_process_exit(_: BtfTracePointContext) -> i32 {
    exited(Task::current());
    0
}

classic_tracepoint! {
    fn classic_sched_process_exit(_) {
        exited(Task::current());
    }
}

#[inline(always)]
fn exited(task: Task) -> Option<()> {
    let (member, shared) = (adopt::current_member(task)?, shared::running()?);
    member.expect_no_hook(shared);
    filter::notice(shared, task, member);
    if config!(lean) == 0 {
        refusal::notice_kill(shared, task, member, IN_TASK_EXIT);
        let mut key = member.call.load();
        member.call.clear_event();
        if key.event != Event::NONE {
            key.event = key.event.ended(OutcomeCode::UNFINISHED, 0);
            shared_count(shared, &key);
            trace::event(shared, &key, 0);
        }
    } else if task.is_killed_by_seccomp() {
        checked_call::notice_kill(IN_TASK_EXIT);
        if member.stack.get() == 0 {
            // It died at the first call under its filter, and we had no chance to read that.
            member.stack.set(TaskReport::UNREAD_STACK);
        }
    }
    let end_workload = |slot: u16| {
        if shared.sandbox(slot).anchor.load(Relaxed) == task.host_pid() && task.ends_process() {
            roles::enter_phase(shared, slot, PhaseCode::TEARDOWN);
        }
    };
    end_workload(member.slot());
    // The first program of a guest may have gone on to open a sandbox of its own.
    if shared.outermost(member.slot()) != member.slot() {
        end_workload(shared.outermost(member.slot()));
    }
    report::change(shared, task, member, Change::EXIT);
    member.leave(shared, task);
    Some(())
}

/// Attached only if members are in the hash map. Membership does not depend on it, but memory does.
///
/// The kernel frees a task from a soft interrupt, inside whichever task is running then. A kernel that
/// keeps BPF programs out of some tasks therefore skips this one at random, and counts no miss.
#[btf_tracepoint]
pub fn sched_process_free(context: BtfTracePointContext) -> i32 {
    member::forget(Task::new(context.arg(0)).address().untyped().0);
    0
}
