//! The few BPF operations that aya does not offer.

use std::{
    ffi::CString,
    fs, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};

use rustix::thread::{MembarrierCommand, membarrier};

const MAP_CREATE: i32 = 0;
const MAP_UPDATE_ELEM: i32 = 2;
const PROG_GET_FD_BY_ID: i32 = 13;
const OBJ_GET_INFO_BY_FD: i32 = 15;
const PROG_QUERY: i32 = 16;
const LINK_CREATE: i32 = 28;
const TRACE_FEXIT: u64 = 25;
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

/// Attaches a loaded fexit program. aya's own link cannot carry a cookie.
pub(crate) fn link_fexit(program: BorrowedFd, cookie: u64) -> io::Result<OwnedFd> {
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
pub(crate) fn link_tracepoint(program: BorrowedFd, id: u64, cookie: u64) -> io::Result<OwnedFd> {
    const TRACEPOINT: u32 = 2;
    // SAFETY: a tracepoint's event takes no pointer.
    unsafe { link_perf_event(program, TRACEPOINT, [id, 0], cookie) }
}

/// The perf event source that makes kprobes, on a kernel that has them.
#[derive(Clone, Copy)]
pub(crate) struct KprobeSource(u32);

impl KprobeSource {
    pub(crate) fn find() -> Option<Self> {
        let number = fs::read_to_string("/sys/bus/event_source/devices/kprobe/type").ok()?;
        number.trim().parse().ok().map(Self)
    }

    /// Attaches a loaded program to a function's entry or return. aya's link cannot carry a cookie.
    pub(crate) fn link(
        self,
        program: BorrowedFd,
        function: &str,
        is_return: bool,
        cookie: u64,
    ) -> io::Result<OwnedFd> {
        let name = CString::new(function)?;
        // SAFETY: a kprobe's event takes the address of the function's name, which outlives the call.
        unsafe {
            link_perf_event(program, self.0, [is_return.into(), name.as_ptr() as u64], cookie)
        }
    }
}

/// The program runs on every CPU. The event itself stays disabled, so perf counts nothing for us.
///
/// # Safety
///
/// If this source takes the second word of `config` for an address, it must be valid.
unsafe fn link_perf_event(
    program: BorrowedFd,
    source: u32,
    config: [u64; 2],
    cookie: u64,
) -> io::Result<OwnedFd> {
    const CLOSE_ON_EXEC: u64 = 8;
    const DISABLED: u64 = 1;
    // The second version of `struct perf_event_attr`, which starts with the type and its own size.
    let event = [u64::from(source) | 72 << 32, config[0], 0, 0, 0, DISABLED, 0, config[1], 0];
    // SAFETY: `event` is as long as it says, and the caller promises the rest.
    let event = owned(unsafe {
        libc::syscall(libc::SYS_perf_event_open, &raw const event, -1, 0, -1, CLOSE_ON_EXEC)
    })?;
    let program_and_event = u64::from(number(program)) | u64::from(number(&event)) << 32;
    // SAFETY: these are the program and target, the attach type and flags, and the cookie. The result
    // is a new descriptor that nothing else owns, and it keeps the event alive.
    unsafe {
        Ok(OwnedFd::from_raw_fd(bpf(LINK_CREATE, &mut [program_and_event, PERF_EVENT, cookie])?))
    }
}

/// Takes the result of a syscall that has just made a descriptor.
fn owned(result: libc::c_long) -> io::Result<OwnedFd> {
    let fd =
        i32::try_from(result).ok().filter(|&fd| fd >= 0).ok_or_else(io::Error::last_os_error)?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// How often the kernel skipped a program because it was already running on that CPU.
pub(crate) fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // `struct bpf_prog_info`, up to and including the field that we want.
    let mut info = [0u64; 27];
    let mut attributes =
        [u64::from(number(program)) | (size_of_val(&info) as u64) << 32, &raw mut info as u64];
    // SAFETY: these are the descriptor, and the size and address of `info`, whose pointers are null.
    unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut attributes) }?;
    Ok(info[26])
}

/// The device programs that are in force in a cgroup, its ancestors' among them.
pub(crate) fn device_programs(cgroup: BorrowedFd) -> Option<Vec<Vec<[u8; 8]>>> {
    const MAX_PROGRAMS: usize = 64;
    const MAX_INSTRUCTIONS: usize = 16_384;
    const CGROUP_DEVICE: u64 = 6;
    const EFFECTIVE: u64 = 1;
    // The structures are written as 64-bit words, most of which hold two 32-bit fields.
    let pair = |low: i32, high: u64| u64::from(low.cast_unsigned()) | high << 32;

    let mut ids = [0_u32; MAX_PROGRAMS];
    let mut query = [0_u64; 8];
    let (target, room) = (pair(cgroup.as_raw_fd(), CGROUP_DEVICE), MAX_PROGRAMS as u64);
    query[..4].copy_from_slice(&[target, EFFECTIVE, ids.as_mut_ptr() as u64, room]);
    // SAFETY: `ids` has the room that is stated.
    unsafe { bpf(PROG_QUERY, &mut query) }.ok()?;
    let read = |&id: &u32| {
        // SAFETY: the command takes no address, and its new descriptor goes to one owner.
        let program =
            unsafe { OwnedFd::from_raw_fd(bpf(PROG_GET_FD_BY_ID, &mut [u64::from(id)]).ok()?) };
        let mut code = vec![[0_u8; 8]; MAX_INSTRUCTIONS];
        let room = size_of_val(&code[..]) as u64;
        // `bpf_prog_info`, as far as `xlated_prog_len` and `xlated_prog_insns`.
        let mut info = [0, 0, pair(0, room), 0, code.as_mut_ptr() as u64];
        let mut request =
            [pair(program.as_raw_fd(), size_of_val(&info) as u64), info.as_mut_ptr() as u64];
        // SAFETY: `info` and `code` have the room that is stated.
        unsafe { bpf(OBJ_GET_INFO_BY_FD, &mut request) }.ok()?;
        // A kernel that hides the code leaves zeroes, which are no valid program.
        code.truncate(usize::try_from(info[2] >> 32).ok()? / 8);
        Some(code)
    };
    ids.get(..usize::try_from(query[3] & 0xffff_ffff).ok()?)?.iter().map(read).collect()
}

/// Waits until every BPF program that is running now has returned.
pub(crate) struct Barrier {
    outer: OwnedFd,
    inner: OwnedFd,
}

impl Barrier {
    pub(crate) fn new() -> io::Result<Self> {
        fn create(kind: u32, inner: u32) -> io::Result<OwnedFd> {
            // SAFETY: these are type, key size, value size, entries, flags and inner map. The
            // result is a new descriptor that nothing else owns.
            unsafe { Ok(OwnedFd::from_raw_fd(bpf(MAP_CREATE, &mut [kind, 4, 4, 1, 0, inner])?)) }
        }
        let inner = create(ARRAY, 0)?;
        Ok(Self { outer: create(ARRAY_OF_MAPS, number(&inner))?, inner })
    }

    /// There are two ways to wait. An update to a map of maps always works, but if we are preempted in
    /// the middle of it, the kernel skips all kprobes and classic tracepoints on our CPU. So
    /// `membarrier` is tried first. A tickless kernel refuses that call. On a host with one CPU it
    /// returns at once, which is enough only if no program can have been preempted.
    pub(crate) fn wait(&self, may_be_preempted: bool) -> io::Result<()> {
        if !may_be_preempted && membarrier(MembarrierCommand::Global).is_ok() {
            return Ok(());
        }
        let (key, value) = (0u32, number(&self.inner));
        let mut attributes =
            [number(&self.outer).into(), &raw const key as u64, &raw const value as u64, 0];
        // SAFETY: these are the map, key, value and flags; this map's keys and values have 4 bytes.
        unsafe { bpf(MAP_UPDATE_ELEM, &mut attributes) }.map(drop)
    }
}
