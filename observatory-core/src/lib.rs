//! Reads and analyses observatory's recordings. It needs no privilege, and never talks to the kernel.
//!
//! A recording ([`files`]) is folded into a [`footprint`]: the table of what each role of each
//! sandbox touched, in the vocabulary of [`model`]. [`analysis`] answers questions about that table,
//! and [`output`] turns the answers into text, JSON and seccomp profiles.
//!
//! This prints the *ceiling* of sandbox 1: what its seccomp filters allow, beside what it used.
//!
//! ```
//! use observatory_core::{
//!     footprint::{Footprint, SandboxFilter},
//!     output::report,
//! };
//!
//! # let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/format-1.obs");
//! let footprint = Footprint::load(path.as_ref(), &SandboxFilter::new(["1"]))?;
//! for gap in footprint.gaps() {
//!     eprintln!("the recording is incomplete: {}", gap.why);
//! }
//! let ceiling = report::ceiling::text(&footprint, &[]);
//! println!("{ceiling}");
//! # assert!(ceiling.contains("guest"));
//! # Ok::<(), observatory_core::files::Error>(())
//! ```
//!
//! # Errors
//!
//! Whatever reads or writes a file fails with a [`files::Error`]. The functions of the first release,
//! such as [`footprint::Footprint::open`], keep their signatures and return it inside an
//! `anyhow::Error`, from which `downcast` takes it.

pub mod analysis;
pub mod files;
pub mod footprint;
pub mod model;
pub mod output;

#[cfg(test)]
mod tests;
