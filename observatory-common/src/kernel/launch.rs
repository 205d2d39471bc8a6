//! How the kernel programs read the command line of an OCI runtime: as a hash for each word.

use super::{RoleId, codes};

codes! {
    /// Which runtimes are followed that no followed task has started.
    Discovery(u32) {
        OFF = 0,
        /// Only their commands for a container that is followed already.
        KNOWN_CONTAINERS = 1,
        ALL = 2,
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

    pub fn of(word: &[u8]) -> Self {
        word.iter().fold(Self::EMPTY, |hash, &byte| hash.push(byte))
    }
}

/// Stands for a container of one runtime. It is never 0.
#[inline(always)]
pub const fn container_key(id: WordHash, runtime: RoleId) -> u64 {
    id.0.wrapping_add((runtime.0 as u64) << 48) | 1 << 63
}
