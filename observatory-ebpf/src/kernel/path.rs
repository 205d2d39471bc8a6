//! Reads the path of a file.

use observatory_common::kernel::{Field, PathPieces};

use super::Address;
use crate::shared::{Step, below, repeat};

const BYTES: usize = PathPieces::BYTES;
const MAX_STEPS: u32 = 64;

/// A `struct path`.
#[derive(Clone, Copy)]
pub struct Place {
    pub dentry: Address,
    /// A `struct vfsmount`.
    pub mount: Address,
}

impl Place {
    pub const NONE: Self = Self { dentry: Address::NULL, mount: Address::NULL };

    #[inline(always)]
    pub fn of_file(file: Address) -> Self {
        Self { dentry: file.follow(Field::FileDentry), mount: file.follow(Field::FileMount) }
    }

    #[inline(always)]
    pub fn copy_to(self, pieces: &mut PathPieces) {
        (pieces.length, pieces.is_cut) = (0, 1);
        if self.dentry != Address::NULL {
            self.copy_to_parts(&mut pieces.bytes, &mut pieces.length, &mut pieces.is_cut);
        }
    }

    /// Up to the root of its mount namespace. `is_cut` is cleared if it gets there.
    #[inline(always)]
    pub fn copy_to_parts(self, bytes: &mut [u8; 2 * BYTES], length: &mut u32, is_cut: &mut u32) {
        let mount = self.mount.container(Field::MountVfs);
        repeat(MAX_STEPS, &mut Walk { bytes, length, is_cut, dentry: self.dentry, mount });
    }
}

struct Walk<'a> {
    bytes: &'a mut [u8; 2 * BYTES],
    length: &'a mut u32,
    is_cut: &'a mut u32,
    dentry: Address,
    /// A `struct mount`.
    mount: Address,
}

impl Step for Walk<'_> {
    #[inline(always)]
    fn step(&mut self, _: u32) -> bool {
        let (dentry, mount, used) = (self.dentry, self.mount, *self.length as usize);
        let is_top = if dentry == mount.follow(Field::MountRoot) {
            (self.dentry, self.mount) =
                (mount.follow(Field::MountPoint), mount.follow(Field::MountParent));
            self.mount == mount
        } else if used < BYTES {
            let name = dentry.follow(Field::DentryName);
            *self.length +=
                name.copy_string_to(&mut self.bytes[below::<BYTES>(used)..][..BYTES]) as u32;
            // A pipe, a socket or a memfd is its own parent.
            self.dentry = dentry.follow(Field::DentryParent);
            self.dentry == dentry
        } else {
            return false;
        };
        if is_top {
            *self.is_cut = 0;
        }
        !is_top
    }
}
