//! Writes a footprint in other tools' formats. See docs/export.md.

mod oci;
pub mod perfetto;
mod policy;
mod profile;
mod seccompiler;

pub use oci::oci_seccomp;
pub use profile::{Options, Profile};
pub use seccompiler::seccompiler;
