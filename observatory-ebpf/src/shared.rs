//! The kernel's end of what it shares with the host.

use core::{ffi::c_void, sync::atomic::Ordering::Relaxed};

use aya_ebpf::{bindings::BPF_F_MMAPABLE, helpers::generated::bpf_loop, macros::map, maps::Array};
use observatory_common::kernel::{Config, Loss, Shared};

#[unsafe(no_mangle)]
pub static CONFIG: Config =
    // SAFETY: a `Config` is all integers.
    unsafe { core::mem::zeroed() };

/// Reads a field of [`Config`].
macro_rules! config {
    ($field:ident) => {
        // SAFETY: the pointer is to a static. The read is volatile because the loader has changed it.
        unsafe { (&raw const $crate::shared::CONFIG.$field).read_volatile() }
    };
}
pub(crate) use config;

#[map]
static SHARED: Array<Shared> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// `None` once the host has stopped the recording.
#[inline(always)]
pub fn running() -> Option<&'static Shared> {
    SHARED.get(0).filter(|shared| shared.generation.load(Relaxed) != Shared::STOPPED)
}

/// For what goes on after the stop, as the last snapshot does.
#[inline(always)]
pub fn always() -> Option<&'static Shared> {
    SHARED.get(0)
}

/// Notes a loss of the sandbox in this slot.
#[inline(always)]
pub fn lose(shared: &Shared, sandbox: u16, loss: Loss) {
    shared.sandbox(sandbox).losses[loss as usize].fetch_add(1, Relaxed);
}

/// The start value for anything that a [`repeat`] step changes.
///
/// Older verifiers check the step as if it ran once, and would remove the branches that a constant
/// rules out. Newer ones would walk through every value that it takes.
#[inline(always)]
pub fn unknown_zero(shared: &Shared) -> u32 {
    shared.zero.load(Relaxed)
}

/// The remainder, in a form that the compiler cannot drop. The verifier of Linux 6.1 loses a bound that a
/// comparison gave, if the value then waits on the stack.
#[inline(always)]
pub fn below<const LIMIT: usize>(value: usize) -> usize {
    // SAFETY: it reads a local variable.
    (unsafe { (&raw const value).read_volatile() }) % LIMIT
}

pub trait Step {
    /// Returns whether to go on.
    fn step(&mut self, index: u32) -> bool;
}

/// A loop whose body the verifier need not unroll.
#[inline(always)]
pub fn repeat<S: Step>(at_most: u32, state: &mut S) {
    extern "C" fn callback<S: Step>(index: u64, state: &mut S) -> i64 {
        if state.step(index as u32) { 0 } else { 1 }
    }
    // SAFETY: the kernel calls `callback` with `state` only, and only during this call.
    unsafe { bpf_loop(at_most, callback::<S> as *mut c_void, (&raw mut *state).cast(), 0) };
}
