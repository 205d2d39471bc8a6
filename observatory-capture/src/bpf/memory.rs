//! Memory that we share with the kernel programs, and values that are read from it.

use std::{io, num::NonZeroUsize, ops::Deref, os::fd::AsFd, ptr::NonNull, slice};

use aya::maps::MapData;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use observatory_common::kernel::{Claimant, Shared, Slot, StringEntry};

/// A map's value that the host and the kernel programs use at the same time.
///
/// # Safety
///
/// Any bits must be a valid value, and the kernel programs may write only fields that are atomic.
pub(crate) unsafe trait SharedValue: Sync {}

// SAFETY: it is all integers. Only its rules and details are not atomic, and the programs only read those.
unsafe impl SharedValue for Shared {}
// SAFETY: it is all atomic integers.
unsafe impl SharedValue for Slot {}
// SAFETY: it is all atomic integers.
unsafe impl SharedValue for Claimant {}
// SAFETY: it is all atomic integers.
unsafe impl SharedValue for StringEntry {}

/// The values of an array map, in our own address space.
pub(crate) struct Mapping<T: SharedValue> {
    start: NonNull<T>,
    length: usize,
}

// SAFETY: it stands for a `&[T]`, `T` is `Sync`, and any thread may unmap it.
unsafe impl<T: SharedValue> Send for Mapping<T> {}
// SAFETY: as above.
unsafe impl<T: SharedValue> Sync for Mapping<T> {}

impl<T: SharedValue> Mapping<T> {
    /// Maps all of an array's values. It fails unless they have the size of a `T`.
    pub(crate) fn new(map: &MapData) -> io::Result<Self> {
        // The kernel starts each value at a multiple of 8 bytes.
        const { assert!(size_of::<T>().is_multiple_of(8) && align_of::<T>() <= 8) };
        let info = map.info().map_err(io::Error::other)?;
        let (value_bytes, length) = (info.value_size() as usize, info.max_entries() as usize);
        if value_bytes != size_of::<T>() {
            let expected = size_of::<T>();
            let problem = format!("a map's values have {value_bytes} bytes, not {expected}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        }
        let bytes = NonZeroUsize::new(length * value_bytes).ok_or(io::ErrorKind::InvalidInput)?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the kernel picks a free address, so no memory of ours is replaced.
        let start =
            unsafe { mmap(None, bytes, access, MapFlags::MAP_SHARED, map.fd().as_fd(), 0) }?;
        Ok(Self { start: start.cast(), length })
    }

    /// # Safety
    ///
    /// No program that uses the map may be attached, and this must be its only mapping.
    pub(crate) unsafe fn as_mut_slice(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the caller promises that nobody else uses the memory.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl<T: SharedValue> Deref for Mapping<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `length` values are mapped while `self` lives, and `SharedValue` promises the rest.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T: SharedValue> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: this is the mapping made in `new`, and every borrow of it has ended.
        let _ = unsafe { munmap(self.start.cast(), self.length * size_of::<T>()) };
    }
}

/// One of the kernel programs' types, marked so that aya will copy it.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Pod<T>(pub T);

// SAFETY: both traits promise that the type has no padding, and is valid for any bits.
unsafe impl<T: bytemuck::Pod> aya::Pod for Pod<T> {}

/// Reads a value from the start of `bytes`, if there are enough.
pub(crate) fn read<T: bytemuck::Pod>(bytes: &[u8]) -> Option<T> {
    bytes.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}
