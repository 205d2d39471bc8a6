//! The few operations that neither aya nor nix offers.

use std::{
    fs::File,
    io,
    num::NonZeroUsize,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    ptr::NonNull,
};

use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const LINK_CREATE: i32 = 28;
const TRACE_FEXIT: u64 = 25;
const ITER_CREATE: i32 = 33;
const TRACE_ITER: u64 = 28;
const PERF_EVENT: u64 = 41;
const ARRAY: u32 = 2;
const ARRAY_OF_MAPS: u32 = 12;

/// # Safety
///
/// `attributes` must be laid out as the command expects, and any pointer in it must be valid.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the caller's promise.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) };
    i32::try_from(result).ok().filter(|&result| result >= 0).ok_or_else(io::Error::last_os_error)
}

fn number(fd: impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd().cast_unsigned()
}

/// Sets the first entry of a map whose values are descriptors.
pub fn store_descriptor(map: BorrowedFd, value: BorrowedFd) -> io::Result<()> {
    let (key, value) = (0u32, number(value));
    let mut attributes = [number(map).into(), &raw const key as u64, &raw const value as u64, 0];
    // SAFETY: these are the map, key, value and flags; keys and values of such maps have 4 bytes.
    unsafe { bpf(MAP_UPDATE_ELEM, &mut attributes) }.map(drop)
}

/// Attaches a loaded fexit program. aya's own link cannot carry a cookie.
pub fn link_fexit(program: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
    // SAFETY: these are the program and target, the attach type and flags, a type id and the
    // cookie. The result is a new descriptor that nothing else owns.
    unsafe {
        Ok(OwnedFd::from_raw_fd(bpf(
            LINK_CREATE,
            &mut [number(program).into(), TRACE_FEXIT, 0, cookie],
        )?))
    }
}

/// Attaches a loaded program to the tracepoint with this id. aya would need tracefs to be mounted.
pub fn link_tracepoint(program: BorrowedFd, id: u64) -> io::Result<OwnedFd> {
    const TRACEPOINT: u64 = 2;
    const CLOSE_ON_EXEC: u64 = 8;
    // The first version of `struct perf_event_attr`: type and size, config, and zeros.
    let event = [TRACEPOINT | 64 << 32, id, 0, 0, 0, 0, 0, 0];
    // SAFETY: `event` is as long as it says. The program will run on every CPU, not only on CPU 0.
    let event = owned(unsafe {
        libc::syscall(libc::SYS_perf_event_open, &raw const event, -1, 0, -1, CLOSE_ON_EXEC)
    })?;
    let program_and_event = u64::from(number(program)) | u64::from(number(&event)) << 32;
    // SAFETY: as in `link_fexit`. The link keeps the event alive.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut [program_and_event, PERF_EVENT])?)) }
}

pub fn link_iterator(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: as in `link_fexit`.
    unsafe {
        Ok(OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut [number(program).into(), TRACE_ITER])?))
    }
}

/// A file whose reading runs the iterator.
pub fn open_iterator(link: BorrowedFd) -> io::Result<File> {
    // SAFETY: these are the link and flags. The result is a new descriptor that nothing else owns.
    unsafe { Ok(File::from_raw_fd(bpf(ITER_CREATE, &mut [number(link), 0])?)) }
}

/// Takes the result of a syscall that has just made a descriptor.
fn owned(result: libc::c_long) -> io::Result<OwnedFd> {
    let fd =
        i32::try_from(result).ok().filter(|&fd| fd >= 0).ok_or_else(io::Error::last_os_error)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The root of tracefs, in a mount that appears in no namespace and goes with the descriptor.
pub fn detached_tracefs() -> io::Result<OwnedFd> {
    const CLOSE_ON_EXEC: u32 = 1;
    const CREATE: u32 = 6;
    // SAFETY: the one pointer is to a C string.
    unsafe {
        let context = owned(libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOSE_ON_EXEC))?;
        // If this fails, so does the next call.
        libc::syscall(libc::SYS_fsconfig, number(&context), CREATE, 0usize, 0usize, 0);
        owned(libc::syscall(libc::SYS_fsmount, number(&context), CLOSE_ON_EXEC, 0))
    }
}

/// How often the kernel skipped a program because it was already running on that CPU.
pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // `struct bpf_prog_info`, up to and including the field that we want.
    let mut info = [0u64; 27];
    let mut attributes =
        [u64::from(number(program)) | (size_of_val(&info) as u64) << 32, &raw mut info as u64];
    // SAFETY: these are the descriptor, and the size and address of `info`, whose pointers are null.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut attributes) }?;
    Ok(info[26])
}

/// glibc keeps what was freed below anything that lives on, and parsed BTF is tens of megabytes.
pub fn return_freed_memory() {
    // SAFETY: it takes no pointer, and touches only free memory.
    unsafe { libc::malloc_trim(0) };
}

/// Waits until every BPF program that is running now has returned.
///
/// The kernel promises just that of an update to a map of maps. (`membarrier` does not wait on a
/// host with one CPU, and is refused on a tickless one.)
pub struct Barrier {
    outer: OwnedFd,
    inner: OwnedFd,
}

impl Barrier {
    pub fn new() -> io::Result<Self> {
        fn create(kind: u32, inner: u32) -> io::Result<OwnedFd> {
            // SAFETY: these are type, key size, value size, entries, flags and inner map. The
            // result is a new descriptor that nothing else owns.
            unsafe { Ok(OwnedFd::from_raw_fd(bpf(MAP_CREATE, &mut [kind, 4, 4, 1, 0, inner])?)) }
        }
        let inner = create(ARRAY, 0)?;
        Ok(Self { outer: create(ARRAY_OF_MAPS, number(&inner))?, inner })
    }

    pub fn wait(&self) -> io::Result<()> {
        store_descriptor(self.outer.as_fd(), self.inner.as_fd())
    }
}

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

macro_rules! plain {
    ($($name:ident)*) => {
        // SAFETY: every type in that module has no padding, and is valid for any bits.
        $(unsafe impl aya::Pod for Pod<observatory_common::kernel::$name> {})*
    };
}
plain!(Config Key Name Found Interned TraceReport LongTraceReport ReportKind TaskReport ExecReport FilterReport RefusalReport PhaseReport);

/// Reads a value from the start of `bytes`, if there are enough.
pub fn read<T>(bytes: &[u8]) -> Option<T>
where
    Pod<T>: aya::Pod,
{
    // SAFETY: the length is checked, and the type is valid for any bits.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}
