//! Fields of a map's value, which programs on other CPUs may read or write at the same time.

use core::{
    cell::UnsafeCell,
    mem::transmute_copy,
    sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::Relaxed},
};

use bytemuck::Pod;

/// An integer, or a type that wraps one. It is read and written whole, with no ordering.
#[repr(transparent)]
pub struct Atomic<T>(UnsafeCell<T>);

// SAFETY: every access is atomic.
unsafe impl<T: Pod> Sync for Atomic<T> {}

impl<T: Pod> Atomic<T> {
    const BYTES: usize = {
        assert!(size_of::<T>() == align_of::<T>() && size_of::<T>() <= 8);
        size_of::<T>()
    };

    #[inline(always)]
    pub fn get(&self) -> T {
        let place = self.0.get();
        // SAFETY: the atomic has the size and alignment of `T`, for which any bits are valid.
        unsafe {
            match Self::BYTES {
                1 => transmute_copy(&AtomicU8::from_ptr(place.cast()).load(Relaxed)),
                2 => transmute_copy(&AtomicU16::from_ptr(place.cast()).load(Relaxed)),
                4 => transmute_copy(&AtomicU32::from_ptr(place.cast()).load(Relaxed)),
                _ => transmute_copy(&AtomicU64::from_ptr(place.cast()).load(Relaxed)),
            }
        }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        let place = self.0.get();
        // SAFETY: the atomic has the size and alignment of `T`, which has no padding.
        unsafe {
            match Self::BYTES {
                1 => AtomicU8::from_ptr(place.cast()).store(transmute_copy(&value), Relaxed),
                2 => AtomicU16::from_ptr(place.cast()).store(transmute_copy(&value), Relaxed),
                4 => AtomicU32::from_ptr(place.cast()).store(transmute_copy(&value), Relaxed),
                _ => AtomicU64::from_ptr(place.cast()).store(transmute_copy(&value), Relaxed),
            }
        }
    }

    /// A load and then a store, so it is only for a field that one task writes.
    #[inline(always)]
    pub fn replace(&self, value: T) -> T {
        let old = self.get();
        self.set(value);
        old
    }
}

/// A `bool` for which any bits are valid.
#[repr(transparent)]
pub struct Flag(AtomicU8);

impl Flag {
    #[inline(always)]
    pub fn get(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    #[inline(always)]
    pub fn set(&self, value: bool) {
        self.0.store(value.into(), Relaxed);
    }

    /// As [`Atomic::replace`].
    #[inline(always)]
    pub fn replace(&self, value: bool) -> bool {
        let old = self.get();
        self.set(value);
        old
    }
}
