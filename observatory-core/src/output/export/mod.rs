//! Writes a footprint in other tools' formats. See docs/export.md.

mod answers;
mod error;
mod forms;
mod mend;
mod oci;
pub mod perfetto;
mod policy;
mod profile;
mod seccompiler;

pub use error::ProfileError;
pub use oci::{Draft, oci_seccomp};
pub use profile::{Options, Profile};
pub use seccompiler::seccompiler;
