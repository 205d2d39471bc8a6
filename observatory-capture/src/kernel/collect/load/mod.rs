//! Gets the kernel programs into the running kernel, fitted to it.

pub mod bpf;
pub mod btf;
pub mod limits;
pub mod memory;
pub mod preemption;
pub mod programs;
