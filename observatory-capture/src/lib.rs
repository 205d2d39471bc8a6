//! Records what a sandbox touches in the host kernel. It is internal to the `observatory` binary.
//!
//! A [`session`] turns what the kernel programs count into the records of a recording. It follows
//! either a sandbox that we [`run`] ourselves, or one of the [`targets`] that someone else starts.
//! docs/architecture.md has the map of the private modules.

#![warn(unreachable_pub)]

mod arch;
mod bpf;
mod collect;
mod gates;
mod host;
pub mod interrupt;
mod kfunc;
mod rules;
pub mod run;
pub mod session;
mod sync;
pub mod targets;
mod trace;

// Only the benchmark names `Floor`, and only the end-to-end tests name `Rules`.
pub use bpf::{Floor, Scope, exactness_warning};
pub use host::{kernel::describe_host, process::bpf_run_time};
pub use rules::Rules;
pub use sync::lock;
pub use trace::{TraceFilter, Tracer};
