//! Runs a workload in a sandbox that we start, and cleans up after it.

pub mod image;
pub mod leak;
pub mod modules;
mod root_path;
pub mod runtime;
pub mod scenario;
