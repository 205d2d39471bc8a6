//! Attaches the kernel programs, in a way that is exact on this kernel.

mod attached;
mod closing;
mod functions;
mod kvm;
mod links;
mod surfaces;
mod tracepoints;

pub(crate) use attached::Probes;
pub(crate) use closing::Starting;
