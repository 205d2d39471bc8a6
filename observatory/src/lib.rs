//! Shows what a sandbox lets untrusted code touch in the host kernel.
//!
//! This crate holds the command line, the live view and the study. To read recordings from a program
//! of your own, use [`observatory_core`]. docs/architecture.md has the map.

#![warn(unreachable_pub)]

pub mod cli;
#[cfg(feature = "capture")]
mod service;
#[cfg(feature = "capture")]
mod study;
mod tui;
