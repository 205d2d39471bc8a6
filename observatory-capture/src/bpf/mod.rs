//! Loads the kernel programs, fitted to the running kernel, and maps the memory that they share with us.

mod btf;
mod clock;
mod error;
mod floor;
mod limits;
pub(crate) mod memory;
mod object;
mod preemption;
mod programs;
mod scope;
mod shared;
mod syscall;

pub(crate) use self::{
    btf::{Btf, return_freed_memory},
    clock::Clock,
    error::{Refused, refused},
    preemption::AttachPlan,
    programs::{Attached, Programs, TaskList},
    scope::Observed,
    shared::{SharedMemory, slot},
    syscall::{Barrier, KprobeSource, device_programs, recursion_misses},
};
pub use self::{floor::Floor, preemption::exactness_warning, scope::Scope};
