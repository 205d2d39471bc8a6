//! Finds runtimes as they start, and puts the commands of one container into one sandbox.
//!
//! `runc create`, `start`, `exec` and `delete` are unrelated processes. Only the id on their command
//! lines ties them together, so that is read here, before their first call is counted.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::map, maps::HashMap};
use observatory_common::kernel::{
    Discovery, Rule, Shared, SlotStatus, Trigger, Word, WordHash, container_key,
};

use crate::{
    adopt::{self, OUTSIDE},
    kernel::{Address, Task, UserAddress},
    member::{FirstExit, Member},
    roles,
    shared::{self, Step, config, repeat, unknown_zero},
};

/// A command line that shows no command within this many bytes is taken to start a sandbox.
const MAX_BYTES: u64 = 16_384;

/// A [`Word`] for each hash. The host fills it before any program is attached.
#[map]
static WORDS: HashMap<u64, u32> = HashMap::with_max_entries(256, 0);

/// Places the current task, which is in no sandbox and has just run a program, if that program is a
/// runtime. Returns nonzero if it has joined a sandbox that was there before.
///
/// It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn place_command() -> u32 {
    place().unwrap_or(false).into()
}

#[inline(always)]
fn place() -> Option<bool> {
    let (task, shared) = (Task::current(), shared::running()?);
    let known = Member::of(task);
    let discovery = Discovery(shared.discovery.load(Relaxed));
    let is_new = known.is_none();
    match &known {
        Some(member) if member.first_exec != 0 => return None,
        // The recorder asks runtimes for their versions.
        None if discovery == Discovery::OFF || task.parent_pid() == config!(recorder) => {
            return None;
        }
        _ => {}
    }
    let (mut on, mut name) = (Trigger::EXEC_AS, task.command_line().0.name());
    let mut rule = roles::opener(shared, on, &name);
    if rule.is_none() {
        (on, name) = (Trigger::EXEC, task.name());
        rule = roles::opener(shared, on, &name);
    }
    let (rule, mut key) = (rule?, 0);
    let command = if rule.is_oci != 0 { read_command(shared, rule, &mut key) } else { Word::RUN };
    let makes_container = command == Word::CREATE || command == Word::RUN;
    let slot = if makes_container || key == 0 { 0 } else { find_container(key, task.uid()) as u16 };
    // An exec into a container that we do not know must not run unseen.
    let opens =
        (makes_container || command == Word::EXEC) && (!is_new || discovery == Discovery::ALL);
    if slot == 0 && !opens {
        let member = known?;
        roles::name_if_plain(shared, member, &name);
        member.first_exec = 1;
        return None;
    }
    let member = known.or_else(|| Member::enrol(shared, task, OUTSIDE, FirstExit::PAST))?;
    if slot != 0 {
        member.move_to(shared, slot);
        (member.identity.role, member.identity.traits) = (rule.to, rule.traits);
        (member.unnamed, member.guessed) = (0, 0);
        if command == Word::DELETE {
            member.sandbox(shared).awaits_delete.store(0, Relaxed);
        }
    } else if roles::apply(shared, task, member, on, &name) {
        let state = member.sandbox(shared);
        state.owner.store(task.uid(), Relaxed);
        state.container.store(key, Relaxed);
        state.awaits_delete.store((command == Word::CREATE).into(), Relaxed);
    }
    member.first_exec = 1;
    if is_new {
        adopt::count_exec(shared, member);
    }
    Some(slot != 0)
}

/// Follows the current thread if it is taking a name that opens a sandbox, as libkrun's does.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn follow_if_named_as_runtime(name: u64) -> u32 {
    let task = Task::current();
    if let Some(shared) = shared::running()
        && Discovery(shared.discovery.load(Relaxed)) == Discovery::ALL
        && Member::of(task).is_none()
        && roles::opener(shared, Trigger::RENAME, &Address(name).name()).is_some()
    {
        Member::enrol(shared, task, OUTSIDE, FirstExit::UNKNOWN);
    }
    // The verifier wants a result from every exported function.
    0
}

/// The command on the current task's command line. `key` is set if a container's id follows it.
#[inline(never)]
fn read_command(shared: &Shared, rule: &Rule, key: &mut u64) -> Word {
    let (UserAddress(start), length) = Task::current().command_line();
    let zero = unknown_zero(shared);
    let mut reader = Reader {
        start,
        hash: WordHash(WordHash::EMPTY.0 + u64::from(zero)),
        id: zero.into(),
        first_byte: zero,
        // The first word is the program's name.
        skips: zero + 1,
        command: zero,
    };
    repeat(length.min(MAX_BYTES) as u32, &mut reader);
    if reader.id != 0 {
        *key = container_key(WordHash(reader.id), rule.to);
    }
    match Word(reader.command) {
        Word::UNKNOWN if length > MAX_BYTES => Word::RUN,
        command => command,
    }
}

struct Reader {
    start: u64,
    /// Of the word so far.
    hash: WordHash,
    /// The hash of the first word after the command that is no option, or 0.
    id: u64,
    first_byte: u32,
    /// Nonzero if this word means nothing, as an option's value does.
    skips: u32,
    command: u32,
}

impl Step for Reader {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let mut byte = [0];
        UserAddress(self.start + u64::from(index)).copy_to(&mut byte);
        if byte[0] != 0 {
            self.hash = self.hash.push(byte[0]);
            if self.first_byte == 0 {
                self.first_byte = byte[0].into();
            }
            return true;
        }
        let (hash, is_option) = (self.hash.0, self.first_byte == b'-'.into());
        (self.hash, self.first_byte) = (WordHash::EMPTY, 0);
        if core::mem::take(&mut self.skips) != 0 {
            return true;
        }
        // SAFETY: entries are never changed or deleted.
        let word = unsafe { WORDS.get(hash) }.copied().unwrap_or(Word::UNKNOWN.0);
        if is_option {
            self.skips = word;
        } else if self.command == Word::UNKNOWN.0 {
            self.command = word;
        } else {
            self.id = hash;
        }
        self.id == 0 && self.command != Word::QUERY.0
    }
}

/// The slot of the newest open sandbox of this container and user, or 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn find_container(key: u64, owner: u32) -> u32 {
    let Some(shared) = shared::always() else { return 0 };
    let newest = shared.last_sandbox.load(Relaxed);
    let mut search = ContainerSearch { shared, key, owner, newest, slot: unknown_zero(shared) };
    repeat(newest.min(Shared::SANDBOX_SLOTS as u32), &mut search);
    search.slot
}

struct ContainerSearch<'a> {
    shared: &'a Shared,
    key: u64,
    owner: u32,
    newest: u32,
    slot: u32,
}

impl Step for ContainerSearch<'_> {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let slot = Shared::slot_of(self.newest.wrapping_sub(index));
        let state = self.shared.sandbox(slot);
        let is_found = state.container.load(Relaxed) == self.key
            && state.owner.load(Relaxed) == self.owner
            && state.status() == SlotStatus::OPEN;
        if is_found {
            self.slot = slot.into();
        }
        !is_found
    }
}
