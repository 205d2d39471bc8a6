//! Finds a sandbox by what the kernel confines: a task that runs a program under a new seccomp filter,
//! a new Landlock domain, or new pid and mount namespaces.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::map, maps::LruHashMap};
use observatory_common::kernel::{Discovery, Identity, Name, Shared, SlotStatus, Traits, Trigger};

use crate::{
    kernel::{Address, Task},
    member::{FirstExit, Member, OUTSIDE},
    roles,
    shared::{self, Step, config, repeat},
};

const MAX_GENERATIONS: u32 = 256;

/// How a task joins a sandbox that is there already.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Entrance {
    identity: u64,
    /// Tells the sandbox from a later one in its slot.
    id: u64,
}

impl Entrance {
    #[inline(always)]
    pub fn of(shared: &Shared, member: &Member) -> Self {
        Self {
            identity: member.identity().to_bits(),
            id: member.sandbox(shared).id.load(Relaxed).into(),
        }
    }

    /// `None` if the sandbox has ended.
    #[inline(always)]
    pub fn identity(self, shared: &Shared) -> Option<Identity> {
        let identity = Identity::from_bits(self.identity);
        let state = shared.sandbox(identity.sandbox);
        (state.status() == SlotStatus::OPEN && u64::from(state.id.load(Relaxed)) == self.id)
            .then_some(identity)
    }
}

/// By [`namespace_key`]. The loader sets the size.
#[map]
static NAMESPACES: LruHashMap<u64, Entrance> = LruHashMap::with_max_entries(1, 0);

/// The processes that are not followed and have asked to enter a Landlock domain, by when they began.
#[map]
static RESTRICTED: LruHashMap<u64, u8> = LruHashMap::with_max_entries(1, 0);

#[inline(always)]
fn namespace_key(task: Task) -> u64 {
    task.start_of_pid_namespace() ^ task.namespaces() >> 32 << 32
}

#[inline(always)]
fn both_differ(namespaces: u64, others: u64) -> bool {
    let difference = namespaces ^ others;
    difference as u32 != 0 && difference >> 32 != 0
}

/// From now on, whoever enters this task's namespaces joins its sandbox, in its role.
#[inline(never)]
pub fn claim_namespaces(shared: &Shared, task: Task, member: &Member) {
    let _ = NAMESPACES.insert(namespace_key(task), Entrance::of(shared, member), 0);
}

/// The bits of the identity that a task gets by entering this one's namespaces, or 0.
#[inline(never)]
fn owner_of_namespaces(shared: &Shared, task: Task) -> u64 {
    // SAFETY: the map's memory outlives the program's run, and any bits are a valid value.
    let entrance = unsafe { NAMESPACES.get(namespace_key(task)) };
    entrance.and_then(|it| it.identity(shared)).map_or(0, Identity::to_bits)
}

/// What confines the task now is not new.
#[inline(never)]
pub fn settle(task: Task, member: &Member) {
    member.filter_at_exec.set(task.filter_address());
    member.namespaces_at_exec.set(task.namespaces());
    member.has_new_landlock.set(false);
}

/// For the current task, which is not followed.
#[inline(never)]
pub fn note_landlock() {
    let _ = RESTRICTED.insert(Task::current().start_of_process(), 1, 0);
}

#[inline(always)]
fn has_landlock(task: Task) -> bool {
    RESTRICTED.get_ptr(task.start_of_process()).is_some()
}

/// Finds the init of the recorder's pid namespace. What confines that confines the whole host.
struct InitSearch(Task);

impl Step for InitSearch {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let goes_on = self.0.pid() > 1;
        if goes_on {
            self.0 = self.0.parent();
        }
        goes_on
    }
}

/// Follows the current task, which has just run a program, if that is inside a sandbox. Returns nonzero
/// if it does.
///
/// It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn follow_if_confined() -> u32 {
    follow().is_some().into()
}

#[inline(always)]
fn follow() -> Option<()> {
    let (task, shared) = (Task::current(), shared::running()?);
    // The recorder asks runtimes for their versions.
    if task.parent_pid() == config!(recorder) {
        return None;
    }
    let (mut filter, mut namespaces, mut landlock) = (task.filter_address(), 0, false);
    if owner_of_namespaces(shared, task) == 0 {
        if Discovery(shared.discovery.load(Relaxed)) != Discovery::ALL {
            return None;
        }
        let mut init = InitSearch(task.untyped());
        repeat(MAX_GENERATIONS, &mut init);
        let has_filter = filter != Address::NULL && filter != init.0.filter_address();
        (filter, namespaces) = (init.0.filter_address(), init.0.namespaces());
        landlock = has_landlock(task) || has_landlock(task.parent());
        if !landlock && !has_filter && !both_differ(task.namespaces(), namespaces) {
            return None;
        }
    }
    let member = Member::enrol(shared, task, OUTSIDE, FirstExit::PAST)?;
    member.filter_at_exec.set(filter);
    member.namespaces_at_exec.set(namespaces);
    member.has_landlock.set(landlock);
    member.has_new_landlock.set(landlock);
    Some(())
}

/// For the current task, which has just run a program. `is_ruled` is nonzero if a rule has given it its
/// role for that. Returns nonzero if it has joined a sandbox that was there before.
///
/// It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn place_confined(is_ruled: u32) -> u32 {
    let task = Task::current();
    let Some(shared) = shared::running() else { return 0 };
    let Some(member) = Member::of(task) else { return 0 };
    let has_namespaces = both_differ(task.namespaces(), member.namespaces_at_exec.get());
    let is_confined = has_namespaces
        || member.has_new_landlock.get()
        || task.filter_address() != member.filter_at_exec.get();
    settle(task, member);
    let owner = if has_namespaces { owner_of_namespaces(shared, task) } else { 0 };
    if owner != 0 {
        let (owner, joins) = (Identity::from_bits(owner), is_ruled == 0 && member.slot() == 0);
        if joins {
            member.move_to(shared, owner.sandbox);
            member.take_role(owner.role, owner.traits);
        }
        return joins.into();
    }
    let is_placed = is_ruled != 0
        || is_confined && roles::apply(shared, task, member, Trigger::CONFINED, &Name::default());
    if has_namespaces && is_placed && member.traits.get().has(Traits::UNTRUSTED) {
        claim_namespaces(shared, task, member);
    }
    0
}
