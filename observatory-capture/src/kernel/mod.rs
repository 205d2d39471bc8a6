//! The host's side of what we ask of the kernel: the eBPF programs, and the function tracer.

pub mod collect;
pub mod kallsyms;
pub mod kfunc;
mod symbols;
