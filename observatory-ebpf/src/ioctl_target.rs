//! The `ioctl_target` surface: the device or the kind of file that an ioctl is for.
//!
//! It is taken from the file that the kernel has looked up, so no other thread can swap it.

use aya_ebpf::{macros::fexit, programs::FExitContext};
use observatory_common::kernel::{
    Context, Event, Field, Key, Shared, SurfaceCode,
    surface::{ANONYMOUS_FILE, ANONYMOUS_MAGIC, OTHER_FILE},
};

use crate::{
    intern,
    kernel::{Address, Call},
    path, surface,
};

/// Loaded for `security_file_ioctl`, and again for its twin for 32-bit programs.
#[fexit]
pub fn ioctl_target(context: FExitContext) -> i32 {
    let call = Call(&context);
    if let Some((shared, context)) = surface::watched_by_fexit(SurfaceCode::IOCTL_TARGET) {
        asked(shared, context, Address(call.argument(0)), call.verdict());
    }
    0
}

/// Counts an ioctl on a `struct file`.
#[inline(always)]
pub fn asked(shared: &Shared, context: Context, file: Address, verdict: i64) {
    let inode = file.follow(Field::FileInode);
    let (kind, detail) = match path::device(inode) {
        Some((kind, number)) => (kind, Some(number)),
        None => {
            let superblock = inode.follow(Field::InodeSuperblock);
            let (kind, name) = match superblock.get(Field::SuperblockMagic) {
                ANONYMOUS_MAGIC => {
                    (ANONYMOUS_FILE, file.follow(Field::FileDentry).follow(Field::DentryName))
                }
                _ => (OTHER_FILE, superblock.follow(Field::SuperblockType).follow(Field::TypeName)),
            };
            (kind, intern::kernel_string(shared, context.sandbox(), name, u64::MAX).map(u64::from))
        }
    };
    let event = Event::new(SurfaceCode::IOCTL_TARGET, kind).returned(verdict);
    surface::record(shared, &Key { context, event, detail: 0 }.with_detail(detail));
}
