//! Safe views of the kernel's own structures.

mod address;
mod function;
mod path;
mod registers;
mod task;

pub use address::{Address, UserAddress};
use aya_ebpf::helpers::generated as helpers;
pub use function::Call;
pub use path::Place;
pub use task::{Task, TaskIteration};

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::bpf_ktime_get_ns() }
}
