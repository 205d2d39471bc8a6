//! Runs a workload in a sandbox that we start, and cleans up after it.

pub mod leak;
pub mod ledger;
pub mod modules;
pub mod runtime;
pub mod scenario;
