//! The ceiling: all that a thread's seccomp filters would let it do. See docs/ceiling.md.
//!
//! Each filter is checked (`program`) and run once on symbolic input (`execute`, `word`). That gives
//! a decision diagram from the bits of a call to its verdict (`diagram`, `builder`), from which a
//! [`Ceiling`] is read. [`roles`] sets it beside what a recording shows in use.

mod builder;
mod ceiling;
mod condition;
mod diagram;
mod execute;
mod failure;
mod implication;
pub(crate) mod profile;
mod program;
mod role;
mod rule;
#[cfg(test)]
mod tests;
mod values;
mod verdict;
mod weakness;
mod weakness_search;
mod word;

pub use ceiling::{Call, Ceiling};
pub(crate) use implication::Alternatives;
pub use profile::{Container, Profile, ReadError};
pub(crate) use role::roles_in;
pub use role::{Filter, RoleCeiling};
pub use rule::SyscallRule;
pub(crate) use verdict::Verdicts;
pub use verdict::{Access, Verdict};
pub use weakness::Weakness;
pub(crate) use weakness_search::io_uring_can;
