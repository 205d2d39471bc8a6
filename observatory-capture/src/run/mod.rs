//! Runs a workload in a sandbox that we start, and cleans up after it.

pub mod hardening;
pub mod image;
pub mod leak;
mod modules;
mod root_path;
pub mod runtime;
pub mod scenario;
mod sweep;

// Only the end-to-end tests name it.
pub use modules::needs_host_module;
