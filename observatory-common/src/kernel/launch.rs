//! How the kernel programs read the command line of an OCI runtime: as a hash for each word.

use super::{RoleId, codes};

codes! {
    /// Which runtimes are followed that no followed task has started.
    Discovery(u32) {
        OFF = 0,
        /// Only their commands for a container that is followed already.
        KNOWN_CONTAINERS = 1,
        /// Every one that is known by its program.
        PROGRAMS = 2,
        /// Also sandboxes that are known by a thread's name, a VM or what confines them.
        ALL = 3,
    }
}

impl Discovery {
    #[inline(always)]
    pub fn has_programs(self) -> bool {
        self == Self::PROGRAMS || self == Self::ALL
    }
}

codes! {
    /// What a word on a runtime's command line means.
    Word(u32) {
        UNKNOWN = 0,
        /// An option whose value is the next word.
        TAKES_VALUE = 1,
        /// A command that only asks or adjusts, as `state` does.
        QUERY = 2,
        /// It makes a container, which a `delete` will remove.
        CREATE = 3,
        /// It makes a container, runs it and removes it.
        RUN = 4,
        /// It acts on a container that exists, as `start` does.
        CONTROL = 5,
        EXEC = 6,
        DELETE = 7,
        /// The option whose value is the folder of the runtime's state.
        ROOT = 8,
        /// An option of `kill` whose value is the next word.
        KILL_TAKES_VALUE = 9,
    }
}

impl Word {
    /// Whether the next word is this option's value. `command` is the command before the option, if any.
    #[inline(always)]
    pub fn takes_value(self, command: Self) -> bool {
        // For these commands, `-f` is `--force` and not `--config`, and `-r` is not `--root`.
        if command == Self::CONTROL || command == Self::DELETE {
            return self == Self::KILL_TAKES_VALUE;
        }
        self == Self::TAKES_VALUE || self == Self::ROOT
    }
}

/// FNV-1a, a byte at a time.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct WordHash(pub u64);

impl WordHash {
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    #[inline(always)]
    pub const fn push(self, byte: u8) -> Self {
        Self((self.0 ^ byte as u64).wrapping_mul(0x100_0000_01b3))
    }

    pub const fn of(mut word: &[u8]) -> Self {
        let mut hash = Self::EMPTY;
        while let [byte, rest @ ..] = word {
            (hash, word) = (hash.push(*byte), rest);
        }
        hash
    }
}

/// Stands for a container of one runtime. It is never 0.
#[inline(always)]
pub const fn container_key(id: WordHash, runtime: RoleId) -> u64 {
    id.0.wrapping_add((runtime.0 as u64) << 48) | 1 << 63
}

/// Stands for the folder in which a runtime keeps its containers' state, as `--root` names it. Two
/// containers can have one id if these differ, as under two of containerd's namespaces.
///
/// From the top: whether the path is absolute (1 bit), and hashes of its last component (31) and of
/// the whole (32).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct StateFolder(pub u64);

impl StateFolder {
    pub const UNKNOWN: Self = Self(0);
    /// That of a command with no `--root`. It is named after the runtime.
    pub const DEFAULT: Self = Self(1);
    const ABSOLUTE: u64 = 1 << 63;
    const LAST_COMPONENT: u64 = 0x7fff_ffff << 32;

    /// [`UNKNOWN`](Self::UNKNOWN) for a relative path, whose start only the kernel programs see.
    pub fn of(path: &[u8]) -> Self {
        if !path.starts_with(b"/") {
            return Self::UNKNOWN;
        }
        let mut hash = StateFolderHash::new(0, 0);
        path.iter().chain(&[0]).for_each(|&byte| hash.push(byte));
        hash.finish(true)
    }

    /// Whether two that differ could still be one folder, once by an absolute path and once not.
    #[inline(always)]
    pub fn may_be(self, other: Self) -> bool {
        let difference = self.0 ^ other.0;
        self == Self::UNKNOWN
            || other == Self::UNKNOWN
            || difference & (Self::ABSOLUTE | Self::LAST_COMPONENT) == Self::ABSOLUTE
    }
}

/// Makes a [`StateFolder`] of a path, a byte at a time. It ignores `.`, spare slashes and a leading
/// `/var`, since `/var/run` is a link to `/run`.
pub struct StateFolderHash {
    whole: u64,
    last: u64,
    component: WordHash,
}

impl StateFolderHash {
    /// `start` stands for the working folder of a relative path, and is 0 for an absolute one. `zero`
    /// is 0: the kernel programs pass one that the verifier cannot know.
    #[inline(always)]
    pub const fn new(start: u64, zero: u64) -> Self {
        Self { whole: start + zero, last: zero, component: WordHash(WordHash::EMPTY.0 + zero) }
    }

    /// The last byte must be the NUL.
    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        if byte != b'/' && byte != 0 {
            self.component = self.component.push(byte);
            return;
        }
        let WordHash(component) = core::mem::replace(&mut self.component, WordHash::EMPTY);
        let is_var = self.whole == 0 && component == const { WordHash::of(b"var").0 };
        if !is_var && component != WordHash::EMPTY.0 && component != const { WordHash::of(b".").0 }
        {
            (self.whole, self.last) = (WordHash(self.whole ^ component).push(b'/').0, component);
        }
    }

    #[inline(always)]
    pub fn finish(&self, is_absolute: bool) -> StateFolder {
        let is_named_as_default = self.last == const { WordHash::of(b"runc").0 }
            || self.last == const { WordHash::of(b"crun").0 }
            || self.last == const { WordHash::of(b"runsc").0 }
            || self.last == const { WordHash::of(b"youki").0 };
        let last =
            if is_named_as_default { 0 } else { self.last << 32 & StateFolder::LAST_COMPONENT };
        let absolute = if is_absolute { StateFolder::ABSOLUTE } else { 0 };
        StateFolder(absolute | last | (self.whole ^ self.whole >> 32) & u64::from(u32::MAX))
    }
}
