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
//! Whatever reads or writes a recording fails with a [`files::Error`]. Every other error is an enum of
//! the module that returns it.
//!
//! # Features
//!
//! - `cves` adds `analysis::cves` and kernel maps, which need readers of archives and debug information.
//! - `html` lets a report be rendered as HTML.

#![forbid(unsafe_code)]
#![deny(missing_docs, unreachable_pub, unnameable_types)]

pub mod analysis;
pub mod files;
pub mod footprint;
pub mod model;
pub mod output;
