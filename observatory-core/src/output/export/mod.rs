//! Writes a footprint in other tools' formats. See docs/export.md.

mod error;
mod oci;
pub mod perfetto;
mod policy;
mod profile;
mod seccompiler;

pub use error::ProfileError;
pub use oci::oci_seccomp;
pub use profile::{Options, Profile};
pub use seccompiler::seccompiler;
