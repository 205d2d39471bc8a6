//! Writes to a ring buffer, within the sender's share of it.

use aya_ebpf::maps::RingBuf;
use bytemuck::Pod;
use observatory_common::kernel::Budget;

/// Sends a report that `fill` writes in place. Returns whether there was room.
///
/// `capacity` is the size of the ring, and `wake` says whether the host is woken. The host gives the
/// bytes back to `budget` when it reads the report, so the report must name the budget's sandbox.
#[inline(always)]
pub fn send<T: Pod>(
    ring: &RingBuf,
    budget: Budget,
    capacity: u32,
    wake: u32,
    fill: impl FnOnce(&mut T),
) -> bool {
    // A sixteenth is set aside for the 8 bytes that the kernel puts before each report.
    if !budget.has_room(capacity - capacity / 16) {
        return false;
    }
    let Some(mut entry) = ring.reserve::<T>(0) else { return false };
    budget.take(size_of::<T>() as u32);
    // SAFETY: the ring's memory is initialised, and any bits are a valid `T`.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(wake.into());
    true
}
