//! Shows what a sandbox lets untrusted code touch in the host kernel.
//!
//! Data moves one way: a [`runtime`] driver or a [`target`] starts a [`session`], whose
//! [`collect`]or turns kernel counts into the records of a [`recording`]. Those fold into a
//! [`footprint`], and every view reads only that. docs/architecture.md has the map.
//!
//! The stable interfaces are the command line and its outputs. This library exists for the binary,
//! its tests and its fuzzers.

pub mod catalog;
pub mod cli;
pub mod collect;
pub mod compare;
pub mod export;
pub mod footprint;
pub mod input;
pub mod interrupt;
pub mod kallsyms;
pub mod kfunc;
pub mod leak;
pub mod ledger;
pub mod model;
pub mod names;
pub mod primitive;
pub mod recording;
pub mod report;
pub mod rules;
pub mod runtime;
pub mod scenario;
pub mod seccomp;
pub mod session;
pub mod study;
pub mod target;
pub mod text;
pub mod tui;
