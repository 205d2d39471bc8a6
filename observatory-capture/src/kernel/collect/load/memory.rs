//! Memory that we share with the kernel programs, and values that are read from it.

use std::{io, num::NonZeroUsize, os::fd::BorrowedFd, ptr::NonNull};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

/// The values of an array map, in our own address space.
pub struct Mapping<T> {
    start: NonNull<T>,
    length: usize,
}

// SAFETY: it only hands out a raw pointer; whoever follows that answers for the access.
unsafe impl<T> Send for Mapping<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Mapping<T> {}

impl<T> Mapping<T> {
    pub fn new(map: BorrowedFd, length: usize) -> io::Result<Self> {
        let bytes =
            NonZeroUsize::new(length * size_of::<T>()).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks a free address, so no memory of ours is replaced.
        let start = unsafe { mmap(None, bytes, access, MapFlags::MAP_SHARED, map, 0) }?;
        Ok(Self { start: start.cast(), length })
    }

    /// Valid for `length` values, for as long as `self` lives.
    pub fn as_ptr(&self) -> *mut T {
        self.start.as_ptr()
    }
}

impl<T> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and every borrow of it has ended.
        let _ = unsafe { munmap(self.start.cast(), self.length * size_of::<T>()) };
    }
}

/// One of the kernel programs' types, marked so that aya will copy it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Pod<T>(pub T);

// SAFETY: both traits promise that the type has no padding, and is valid for any bits.
unsafe impl<T: bytemuck::Pod> aya::Pod for Pod<T> {}

/// Reads a value from the start of `bytes`, if there are enough.
pub fn read<T: bytemuck::Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
