//! What the surfaces below the syscall put in a key.

// Each accessor takes its own bits out of a word.
#![allow(clippy::cast_possible_truncation)]

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::arch::by_arch;
use super::{Ordered, SurfaceCode, codes};

codes! {
    /// Where an LSM hook's detail is.
    Argument(u8) {
        NONE = 0,
        INT = 1,
        /// The `PROT_EXEC` bit of an integer.
        EXECUTABLE = 2,
        /// A C string, which is interned.
        STRING = 3,
        /// The name of a `struct super_block`'s type, which is interned.
        SUPERBLOCK = 4,
    }
}

/// Tells a hook's program which hook it is attached to. It is the link's cookie.
#[derive(Clone, Copy)]
pub struct HookCookie(pub u64);

impl HookCookie {
    pub const fn new(index: u16, has_verdict: bool, argument: Argument, position: u8) -> Self {
        Self(
            index as u64
                | (has_verdict as u64) << 16
                | (argument.0 as u64) << 24
                | (position as u64) << 32,
        )
    }

    /// A kprobe serves every surface that needs its function, and is told which those are.
    pub const fn serving(self, surface: SurfaceCode) -> Self {
        Self(self.0 | 1 << (40 + surface.0))
    }

    /// A bit for each [`SurfaceCode`] that it serves.
    pub const fn surfaces(self) -> u32 {
        (self.0 >> 40) as u32
    }

    pub const fn serves(self, surface: SurfaceCode) -> bool {
        self.surfaces() >> surface.0 & 1 != 0
    }

    pub const fn index(self) -> u16 {
        self.0 as u16
    }

    /// Otherwise the function returns nothing, and its register holds garbage.
    pub const fn has_verdict(self) -> bool {
        self.0 >> 16 & 1 != 0
    }

    pub const fn argument(self) -> Argument {
        Argument((self.0 >> 24) as u8)
    }

    pub const fn position(self) -> u8 {
        (self.0 >> 32) as u8
    }
}

/// A string in a key is the id under which these bytes, padded with NULs, were interned. Id 0 is
/// no string. A path is stored from its last component to its first, each ended by a NUL.
#[repr(C, align(8))]
#[derive(Clone, Copy)]
pub struct Interned(pub [u8; Self::BYTES]);

impl Interned {
    pub const BYTES: usize = 128;
    pub const EMPTY: Self = Self([0; Self::BYTES]);
}

/// A string with its id. The table of these is a ring, in which an id gives the position.
#[repr(C)]
pub struct StringEntry {
    /// 0 while the text is being replaced.
    id: AtomicU64,
    text: [AtomicU64; Interned::BYTES / 8],
}

impl StringEntry {
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id.acquire()
    }

    /// Where its text is, for a helper that takes a pointer.
    #[inline(always)]
    pub fn text_ptr(&self) -> *const Interned {
        self.text.as_ptr().cast()
    }

    /// Only whoever has taken this id may call it.
    #[inline(always)]
    pub fn write(&self, id: u64, text: &Interned) {
        self.id.publish(0);
        for (word, bytes) in self.text.iter().zip(text.0.as_chunks().0) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
        self.id.publish(id);
    }

    /// The text, if the entry had this id both before and after it was copied.
    pub fn read(&self, id: u64) -> Option<Interned> {
        let (before, mut text) = (self.id(), Interned::EMPTY);
        for (bytes, word) in text.0.as_chunks_mut().0.iter_mut().zip(&self.text) {
            *bytes = word.acquire().to_ne_bytes();
        }
        (id != 0 && before == id && self.id() == id).then_some(text)
    }
}

/// The sizes that follow from how many new strings one sandbox may bring in one tick.
///
/// An id is given out again only while it is among the [`fresh`](Self::fresh) newest, and at most
/// [`per_tick`](Self::per_tick) follow before the host has read it. So it has not been overwritten.
#[derive(Clone, Copy)]
pub struct StringLimit(pub u32);

impl StringLimit {
    pub const fn fresh(self) -> u32 {
        self.0.div_ceil(2)
    }

    /// For all sandboxes together. One sandbox gets two thirds of it.
    pub const fn per_tick(self) -> u32 {
        self.0 + self.fresh()
    }

    pub const fn entries(self) -> u32 {
        self.per_tick() + self.fresh()
    }
}

/// A kernel file system whose files are on the `path` surface.
pub struct FileSystem {
    pub magic: u32,
    pub mount_point: &'static str,
    /// Its folders are named after containers, so only the last component is kept.
    pub folds_folders: bool,
}

const fn at(magic: u32, mount_point: &'static str) -> FileSystem {
    FileSystem { magic, mount_point, folds_folders: false }
}

pub const FILE_SYSTEMS: [FileSystem; 12] = [
    at(0x9fa0, "/proc"),
    at(0x6265_6572, "/sys"),
    FileSystem { folds_folders: true, ..at(0x6367_7270, "/sys/fs/cgroup") },
    FileSystem { folds_folders: true, ..at(0x0027_e0eb, "/sys/fs/cgroup") },
    at(0x6462_6720, "/sys/kernel/debug"),
    at(0x7472_6163, "/sys/kernel/tracing"),
    at(0x7363_6673, "/sys/kernel/security"),
    at(0x6265_6570, "/sys/kernel/config"),
    at(0xcafe_4a11, "/sys/fs/bpf"),
    at(0xf97c_ff8c, "/sys/fs/selinux"),
    at(0xde5e_81e4, "/sys/firmware/efi/efivars"),
    at(0x4249_4e4d, "/proc/sys/fs/binfmt_misc"),
];

/// The number of a `path` event is an index into [`FILE_SYSTEMS`], with the path as its detail, or
/// one of these two, with the device number as its detail.
pub const CHARACTER_DEVICE: u32 = 0x40;
pub const BLOCK_DEVICE: u32 = 0x41;
/// Added to the number of a `path` event.
pub const OPENED_TO_WRITE: u32 = 0x80;

/// The number of an `ioctl_target` event is a kind of device, as for a path, or one of these two. The
/// detail is then the file's own name, or the name of its file system's type.
pub const ANONYMOUS_FILE: u32 = 0;
pub const OTHER_FILE: u32 = 1;
/// The file system of the files that have no path, such as an eventfd or a vCPU.
pub const ANONYMOUS_MAGIC: u32 = 0x0904_1934;

/// The detail of a `netlink` event, whose number is the protocol.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct NetlinkMessage(pub u64);

impl NetlinkMessage {
    /// Bytes that are no whole message. The kernel ignores them, and all that follow.
    pub const MALFORMED: Self = Self(u64::MAX);

    /// `command` is generic netlink's, and `kind` the id of a string; each is 0 if there is none.
    pub const fn new(message_type: u16, command: u8, kind: u64) -> Self {
        Self(message_type as u64 | (command as u64) << 16 | kind << 24)
    }

    pub const fn message_type(self) -> u16 {
        self.0 as u16
    }

    pub const fn command(self) -> u8 {
        (self.0 >> 16) as u8
    }

    pub const fn kind(self) -> u64 {
        self.0 >> 24
    }
}

/// The name and place, in the `kvm_exit` tracepoint, of the reason and of what it is a reason of: on x86 the
/// instruction set, and on Arm the kind of exception. The loader checks both.
pub const KVM_EXIT_REASON: (&str, u64) = by_arch(("exit_reason", 8), ("esr_ec", 12));
pub const KVM_EXIT_KIND: (&str, u64) = by_arch(("isa", 24), ("ret", 8));
/// The number of a `kvm_exit` event has the kind from this bit up, and the reason below.
pub const KVM_KIND_SHIFT: u32 = 16;
