//! The `path` surface: device nodes, and files of the kernel's own file systems.
//!
//! A file is named by what it is (its device number, or its place in its file system), not by the
//! path that was typed, so a sandbox cannot disguise it with a link, a node or a mount of its own.

use core::num::NonZeroU64;

use aya_ebpf::{macros::fexit, programs::FExitContext};
use observatory_common::kernel::{
    Context, Event, Field, Interned, Key, Shared, SurfaceCode,
    surface::{BLOCK_DEVICE, CHARACTER_DEVICE, FILE_SYSTEMS, OPENED_TO_WRITE},
};

use crate::{
    intern,
    kernel::{Address, Call},
    shared::{Step, repeat, unknown_zero},
    surface,
};

const FILE_TYPE: u16 = 0o170_000;
const CHARACTER: u16 = 0o020_000;
const FOLDER: u16 = 0o040_000;
const BLOCK: u16 = 0o060_000;
const FMODE_WRITE: u32 = 2;
const FMODE_PATH: u32 = 0x4000;
const COMPONENT_BYTES: usize = 48;
const MAX_COMPONENTS: u32 = 16;

#[fexit]
pub fn security_file_open(context: FExitContext) -> i32 {
    let call = Call(&context);
    if let Some((shared, context)) = surface::watched_by_fexit(SurfaceCode::PATH) {
        opened(shared, context, Address(call.argument(0)), call.verdict());
    }
    0
}

/// Counts a `struct file`, if it is one of this surface's.
#[inline(never)]
pub fn opened(shared: &Shared, context: Context, file: Address, verdict: i64) {
    let (inode, mode) = (file.follow(Field::FileInode), file.get::<u32>(Field::FileMode));
    if mode & FMODE_PATH != 0 {
        return;
    }
    let access = if mode & FMODE_WRITE == 0 { 0 } else { OPENED_TO_WRITE };
    let key = |number, detail| Key {
        context,
        event: Event::new(SurfaceCode::PATH, number | access).returned(verdict),
        detail,
    };
    let key = if let Some((kind, number)) = device(inode) {
        key(kind, number)
    } else {
        let Some((index, folds_folders)) = file_system(inode) else { return };
        let depth =
            if folds_folders { (file_type(inode) != FOLDER).into() } else { MAX_COMPONENTS };
        key(index, 0).with_detail(
            intern_path(shared, context.sandbox(), file.follow(Field::FileDentry), depth)
                .map(u64::from),
        )
    };
    surface::record(shared, &key);
}

#[inline(always)]
fn file_type(inode: Address) -> u16 {
    inode.get::<u16>(Field::InodeMode) & FILE_TYPE
}

/// The kind of device that an inode stands for, if any, and its number.
#[inline(always)]
pub fn device(inode: Address) -> Option<(u32, u64)> {
    let kind = match file_type(inode) {
        CHARACTER => CHARACTER_DEVICE,
        BLOCK => BLOCK_DEVICE,
        _ => return None,
    };
    Some((kind, inode.get::<u32>(Field::InodeDevice).into()))
}

/// Apart from its caller, since all frames of a call chain share 512 bytes and this one is large.
#[inline(never)]
fn intern_path(shared: &Shared, sandbox: u16, dentry: Address, depth: u32) -> Option<NonZeroU64> {
    let used = unknown_zero(shared) as usize;
    let mut walk = Walk { dentry, used, path: Interned::EMPTY, overflow: [0; COMPONENT_BYTES] };
    repeat(depth, &mut walk);
    intern::string(shared, sandbox, &walk.path)
}

#[inline(always)]
fn file_system(inode: Address) -> Option<(u32, bool)> {
    let magic: u32 = inode.follow(Field::InodeSuperblock).get(Field::SuperblockMagic);
    let found = (0..).zip(&FILE_SYSTEMS).find(|(_, known)| known.magic == magic);
    found.map(|(index, known)| (index, known.folds_folders))
}

/// Collects a path from its last component up to the root of its file system.
#[repr(C)]
struct Walk {
    dentry: Address,
    used: usize,
    path: Interned,
    /// Takes the end of a component that starts near the end of `path`.
    overflow: [u8; COMPONENT_BYTES],
}

impl Step for Walk {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let (parent, used) = (self.dentry.follow(Field::DentryParent), self.used);
        if parent == self.dentry || used >= Interned::BYTES {
            return false;
        }
        let name = self.dentry.follow(Field::DentryName);
        // SAFETY: `used` is inside `path`, and `overflow` follows it.
        let room = unsafe {
            &mut *(&raw mut *self)
                .cast::<u8>()
                .add(core::mem::offset_of!(Self, path) + used)
                .cast::<[u8; COMPONENT_BYTES]>()
        };
        // Process, thread and descriptor numbers differ from run to run, and would fill the table.
        let length = if is_number(name.name().0[0]) { Address(c"N".as_ptr() as u64) } else { name }
            .copy_string_to(room);
        (self.dentry, self.used) = (parent, used + length);
        true
    }
}

/// Whether eight bytes, padded with NULs, hold nothing but digits.
#[inline(always)]
fn is_number(bytes: u64) -> bool {
    const EACH: u64 = 0x0101_0101_0101_0101;
    // Turns padding into the digit 0, and leaves printable characters as they are.
    let filled = bytes | ((!(bytes >> 5 | bytes >> 6) & EACH) * 0x30);
    filled & (0xf0 * EACH) == 0x30 * EACH
        && filled.wrapping_add(6 * EACH) & (0xf0 * EACH) == 0x30 * EACH
}
