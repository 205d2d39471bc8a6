//! A call that something refused: how it is reported, and how its repeats are counted.

use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::{AbiCode, Credentials, Key, Name, PathPieces, ReportKind};

/// What the kernel checked during one call. Bit N says that the task lacked capability N.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Checks(pub u64);

impl Checks {
    pub const NONE: Self = Self(0);
    /// A file's mode said no, and a capability that overrides it was there.
    pub const OVERRODE_MODE: u64 = 1 << 63;
    pub const LSM_REFUSED: u64 = 1 << 62;
    /// `CAP_DAC_OVERRIDE` and `CAP_DAC_READ_SEARCH`. The kernel asks for them only when a mode says no.
    pub const OVER_MODES: u64 = 0b110;

    #[inline(always)]
    pub const fn after(self, capability: u32, is_granted: bool) -> Self {
        let bit = 1 << (capability % 48);
        match is_granted {
            false => Self(self.0 | bit),
            true if bit & Self::OVER_MODES != 0 => {
                Self(self.0 & !Self::OVER_MODES | Self::OVERRODE_MODE)
            }
            true => self,
        }
    }

    pub const fn lacked(self) -> u64 {
        self.0 & !(Self::OVERRODE_MODE | Self::LSM_REFUSED)
    }
}

/// Which arguments name what a syscall acts on. A position counts from 1, and 0 is none.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ObjectSpec {
    pub string: u8,
    /// A socket address, whose length comes next.
    pub address: u8,
    /// The descriptor that a path starts from or, with no path, that the call acts on.
    pub descriptor: u8,
    /// Nonzero if the string is a path.
    pub is_path: u8,
}

/// The first of a run of like denials.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct DenialReport {
    pub kind: ReportKind,
    /// Where in [`DenialTable::repeats`] the rest are counted. Past its end, each is reported.
    pub counter: u32,
    pub serial: u64,
    pub key: Key,
    pub name: Name,
    pub checks: Checks,
    /// The flags of an `open`.
    pub flags: u32,
    pub padding: u32,
    pub credentials: Credentials,
    /// The string or the address, padded with NULs. It is all NULs if it could not be read.
    pub object: [u64; DenialReport::OBJECT_BYTES / 8],
    /// Where a relative path starts, or the file that the call acts on.
    pub base: PathPieces,
}

impl DenialReport {
    pub const OBJECT_BYTES: usize = 256;
}

/// A hash of one denial, above the number of its repeats that the host has not taken. It is 0 if free.
#[repr(transparent)]
pub struct Repeats(AtomicU64);

impl Repeats {
    const COUNT: u64 = 0xff_ffff;

    #[inline(always)]
    const fn tag(hash: u64) -> u64 {
        hash & !Self::COUNT | 1 << 63
    }

    /// Returns whether it is this denial's, and has counted it.
    #[inline(always)]
    pub fn count(&self, hash: u64) -> bool {
        let seen = self.0.load(core::sync::atomic::Ordering::Relaxed);
        seen & !Self::COUNT == Self::tag(hash)
            && self.0.compare_exchange(seen, seen + 1, SeqCst, SeqCst).is_ok()
    }

    #[inline(always)]
    pub fn claim(&self, hash: u64) -> bool {
        self.0.compare_exchange(0, Self::tag(hash), SeqCst, SeqCst).is_ok()
    }

    /// Frees it, and returns its count.
    #[inline(always)]
    pub fn release(&self) -> u64 {
        self.0.swap(0, SeqCst) & Self::COUNT
    }

    pub fn take(&self) -> u64 {
        self.0.fetch_and(!Self::COUNT, SeqCst) & Self::COUNT
    }
}

#[repr(C)]
pub struct DenialTable {
    /// Indexed by [`AbiCode::table_index`].
    pub objects: [ObjectSpec; 4 * AbiCode::TABLE_ENTRIES],
    pub repeats: [Repeats; DenialTable::COUNTERS],
}

impl DenialTable {
    const SHARES: usize = 128;
    const PER_SHARE: usize = 128;
    pub const COUNTERS: usize = Self::SHARES * Self::PER_SHARE;

    /// A sandbox keeps to one share of the counters, so that its flood leaves the others free.
    #[inline(always)]
    pub const fn counter(slot: u16, hash: u64) -> usize {
        slot as usize % Self::SHARES * Self::PER_SHARE + (hash >> 48) as usize % Self::PER_SHARE
    }
}
