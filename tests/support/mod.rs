//! What the end-to-end tests share: the harness, ways to run the binary, and what subjects are made of.

#[macro_use]
mod harness;

pub mod arch;
pub mod archive;
pub mod attached;
pub mod bundle;
mod command;
pub mod expect;
pub mod fixtures;
pub mod leftovers;
pub mod mounts;
mod needs;
mod plan;
pub mod raw;
pub mod work;

pub use command::{Output, Scratch, observatory, subject, subject_command, wait_until};
pub use harness::{Subject, Trial, main, trial};
pub use needs::*;
pub use plan::{Lack, Place};

/// The user with no privileges.
pub const NOBODY: u32 = 65534;
