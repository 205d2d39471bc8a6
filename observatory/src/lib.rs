//! Shows what a sandbox lets untrusted code touch in the host kernel.
//!
//! This crate holds the command line, the live view and the study. To read recordings from a program
//! of your own, use [`observatory_core`]. docs/architecture.md has the map.

pub mod cli;
mod released;
#[cfg(feature = "capture")]
mod service;
#[cfg(feature = "capture")]
pub mod study;
pub mod tui;

pub use released::*;
