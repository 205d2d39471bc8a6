//! The io_uring probe: set up a ring, and complete one no-op.

use std::{os::fd::BorrowedFd, ptr::null};

use nix::{
    errno::Errno,
    sys::mman::{MapFlags, ProtFlags, mmap},
};

use super::outcome::Outcome;

const IORING_OFF_SQ_RING: i64 = 0;
const IORING_ENTER_GETEVENTS: u32 = 1;

/// Where `io_uring_params`, read as 32-bit words, gives the offsets of fields in the ring.
const SQ_TAIL: usize = 11;
const CQ_TAIL: usize = 21;

pub fn no_op() -> Outcome {
    let mut parameters = [0_u32; 30];
    // SAFETY: `parameters` is as large as `io_uring_params`.
    let ring = unsafe { syscall!(SYS_io_uring_setup, 1, parameters.as_mut_ptr()) }?;
    let ring = i32::try_from(ring).map_err(|_| Errno::EBADF)?;
    let page = 4096.try_into().map_err(|_| Errno::EINVAL)?;
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the ring stays open, and with one entry both of its queues lie in the mapped page.
    let completed = unsafe {
        let fd = BorrowedFd::borrow_raw(ring);
        let queues = mmap(None, page, access, MapFlags::MAP_SHARED, fd, IORING_OFF_SQ_RING)?;
        let field = |word: usize| queues.byte_add(parameters[word] as usize).cast::<u32>();
        // A new ring is zeroed, and a zeroed entry is a no-op: moving the tail submits it.
        field(SQ_TAIL).write_volatile(1);
        syscall!(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, null::<u8>(), 0_usize)?;
        field(CQ_TAIL).read_volatile()
    };
    if completed == 1 { Ok(None) } else { Err(Errno::EIO) }
}
