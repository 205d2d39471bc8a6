//! Finds runtimes as they start, and puts the commands of one container into one sandbox.
//!
//! `runc create`, `start`, `exec` and `delete` are unrelated processes. Only the id on their command
//! lines ties them together, so that is read here, before their first call is counted.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{macros::map, maps::HashMap};
use observatory_common::kernel::{
    Discovery, Ordered, Rule, Shared, SlotStatus, StateFolder, StateFolderHash, Trigger, Word,
    WordHash, container_key,
};

use crate::{
    adopt, confined,
    kernel::{Address, Task, UserAddress},
    member::{FirstExit, Member, OUTSIDE},
    roles,
    shared::{self, Step, config, repeat, unknown_zero},
};

/// A command line that shows no command within this many bytes is taken to start a sandbox.
const MAX_BYTES: u64 = 16_384;

/// A [`Word`] for each hash. The host fills it before any program is attached.
#[map]
static WORDS: HashMap<u64, u32> = HashMap::with_max_entries(256, 0);

/// Places the current task, which may open a sandbox and has just run a program, if that program is a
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
        Some(member) if member.first_exec.get() => return None,
        // The recorder asks runtimes for their versions.
        None if discovery == Discovery::OFF || task.parent_pid() == config!(recorder) => {
            return None;
        }
        _ => {}
    }
    let rule = roles::opener_at_exec(shared, task);
    let (rule, mut container) = (rule?, Container { key: 0, folder: StateFolder::DEFAULT });
    let command =
        if rule.is_oci != 0 { read_command(shared, rule, &mut container) } else { Word::RUN };
    let makes_container = command == Word::CREATE || command == Word::RUN;
    let mut slot = if makes_container || container.key == 0 {
        0
    } else {
        find_container(container.key, container.folder.0, task.uid()) as u16
    };
    // A guest must not leave its sandbox by naming a container that is outside it.
    let own = known.map_or(0, Member::slot);
    if own != 0 && shared.sandbox(slot).parent.load(Relaxed) != u32::from(own) {
        slot = 0;
    }
    // An exec into a container that we do not know must not run unseen.
    let opens = (makes_container || command == Word::EXEC) && (!is_new || discovery.has_programs());
    if slot == 0 && !opens {
        let member = known?;
        roles::name_after_program(shared, task, member);
        member.first_exec.set(true);
        return None;
    }
    let member = known.or_else(|| Member::enrol(shared, task, OUTSIDE, FirstExit::PAST))?;
    if slot != 0 {
        member.move_to(shared, slot);
        member.take_role(rule.to, rule.traits);
        if command == Word::DELETE {
            member.sandbox(shared).awaits_delete.store(0, Relaxed);
        }
    } else if roles::apply_at_exec(shared, task, member, true) {
        let state = member.sandbox(shared);
        state.owner.store(task.uid(), Relaxed);
        state.state_folder.store(container.folder.0, Relaxed);
        state.container.publish(container.key);
        state.awaits_delete.store((command == Word::CREATE).into(), Relaxed);
    }
    member.first_exec.set(true);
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
        Member::enrol(shared, task, OUTSIDE, FirstExit::UNKNOWN)
            .inspect(|it| confined::settle(task, it));
    }
    // The verifier wants a result from every exported function.
    0
}

/// The container that a command line names.
struct Container {
    /// Its [`container_key`], or 0 if there is no id.
    key: u64,
    folder: StateFolder,
}

/// The command on the current task's command line.
#[inline(never)]
fn read_command(shared: &Shared, rule: &Rule, container: &mut Container) -> Word {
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
        root_at: zero,
    };
    repeat(length.min(MAX_BYTES) as u32, &mut reader);
    if reader.id != 0 {
        container.key = container_key(WordHash(reader.id), rule.to);
    }
    if reader.root_at != 0 {
        container.folder = StateFolder(read_state_folder(start + u64::from(reader.root_at)));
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
    /// Where on the line the value of `--root` starts, or 0.
    root_at: u32,
}

#[inline(always)]
fn meaning(hash: WordHash) -> Word {
    // SAFETY: entries are never changed or deleted.
    unsafe { WORDS.get(hash.0) }.map_or(Word::UNKNOWN, |&word| Word(word))
}

#[inline(always)]
fn byte_at(address: u64) -> u8 {
    let mut byte = [0];
    UserAddress(address).copy_to(&mut byte);
    byte[0]
}

impl Step for Reader {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let byte = byte_at(self.start + u64::from(index));
        let (is_option, command) = (self.first_byte == b'-'.into(), Word(self.command));
        let ends_name = byte == 0 || byte == b'=' && is_option;
        let word = if ends_name && self.skips == 0 { meaning(self.hash) } else { Word::UNKNOWN };
        if word == Word::ROOT && command == Word::UNKNOWN {
            self.root_at = index + 1;
        }
        if byte != 0 {
            self.hash = self.hash.push(byte);
            if self.first_byte == 0 {
                self.first_byte = byte.into();
            }
            return true;
        }
        let hash = self.hash.0;
        (self.hash, self.first_byte) = (WordHash::EMPTY, 0);
        if core::mem::take(&mut self.skips) != 0 {
            return true;
        }
        if is_option {
            self.skips = word.takes_value(command).into();
        } else if command == Word::UNKNOWN {
            self.command = word.0;
        } else {
            self.id = hash;
        }
        self.id == 0 && self.command != Word::QUERY.0
    }
}

/// The bits of the [`StateFolder`] whose path is at this address in the current task.
///
/// It is exported so that the verifier checks it once.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn read_state_folder(path: u64) -> u64 {
    const MAX_PATH_BYTES: u32 = 4096;
    let Some(shared) = shared::always() else { return StateFolder::UNKNOWN.0 };
    let is_absolute = byte_at(path) == b'/';
    let start = if is_absolute { 0 } else { Task::current().working_folder().0 };
    let hash = StateFolderHash::new(start, unknown_zero(shared).into());
    let mut reader = PathReader { path, hash };
    repeat(MAX_PATH_BYTES, &mut reader);
    reader.hash.finish(is_absolute).0
}

struct PathReader {
    path: u64,
    hash: StateFolderHash,
}

impl Step for PathReader {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let byte = byte_at(self.path + u64::from(index));
        self.hash.push(byte);
        byte != 0
    }
}

/// The slot of the newest open sandbox of this container, state folder and user, or 0.
///
/// If no sandbox has the folder under this spelling, one whose folder may be the same will do, unless
/// there are several such folders.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn find_container(key: u64, folder: u64, owner: u32) -> u32 {
    let Some(shared) = shared::always() else { return 0 };
    let (newest, zero) = (shared.last_sandbox.load(Relaxed), unknown_zero(shared));
    let mut search = ContainerSearch {
        shared,
        key,
        folder: StateFolder(folder),
        owner,
        newest,
        slot: zero,
        found_folder: StateFolder(zero.into()),
        is_ambiguous: zero,
    };
    repeat(newest.min(Shared::SANDBOX_SLOTS as u32), &mut search);
    if search.is_ambiguous == 0 { search.slot } else { 0 }
}

struct ContainerSearch<'a> {
    shared: &'a Shared,
    key: u64,
    folder: StateFolder,
    owner: u32,
    newest: u32,
    slot: u32,
    is_ambiguous: u32,
    /// That of the sandbox in `slot`.
    found_folder: StateFolder,
}

impl Step for ContainerSearch<'_> {
    #[inline(always)]
    fn step(&mut self, index: u32) -> bool {
        let slot = Shared::slot_of(self.newest.wrapping_sub(index));
        let state = self.shared.sandbox(slot);
        // The status is read in order, so the owner and the folder are those that go with the key.
        if state.container.load(Relaxed) != self.key
            || state.status() != SlotStatus::OPEN
            || state.owner.load(Relaxed) != self.owner
        {
            return true;
        }
        let folder = StateFolder(state.state_folder.load(Relaxed));
        if folder == self.folder {
            (self.slot, self.is_ambiguous) = (slot.into(), 0);
            return false;
        }
        if folder.may_be(self.folder) {
            if self.slot == 0 {
                (self.slot, self.found_folder) = (slot.into(), folder);
            } else if folder != self.found_folder {
                self.is_ambiguous = 1;
            }
        }
        true
    }
}
