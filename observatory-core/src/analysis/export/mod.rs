//! Works out the seccomp profile that a recording calls for. See docs/export.md.

mod answers;
mod closing;
mod error;
mod mend;
mod note;
mod oci;
pub(crate) mod policy;
mod source;
mod threads;
mod unused;

pub use error::ProfileError;
pub use note::Note;
pub(crate) use note::{Calls, Remark};
pub use oci::Draft;
pub use source::Options;
pub use threads::ThreadPolicies;

pub use unused::Means;
