//! A seccomp profile as people write it, before a runtime compiles it into a filter.
//!
//! One type holds the OCI form and what Docker and Podman add to it. [`Profile::read`] also takes
//! the Kubernetes form, and [`Profile::resolve`] gives the plain OCI form that a runtime needs.

mod compile;
mod installed;
mod read;
mod resolve;
mod rules;
mod types;

pub use read::ReadError;
pub use resolve::Container;
pub(crate) use rules::KnownBits;
pub use types::Profile;
pub(crate) use types::{Argument, Comparison, ENOSYS, EPERM, Rule, RuleAction};
