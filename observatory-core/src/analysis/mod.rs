//! Questions that are answered from a footprint. Nothing here knows how an answer is shown.

pub(crate) mod call;
pub mod compare;
pub(crate) mod coverage;
#[cfg(feature = "cves")]
pub mod cves;
pub(crate) mod denial;
pub mod export;
pub mod exposure;
pub(crate) mod item;
pub(crate) mod primitive;
pub(crate) mod sandbox;
pub mod seccomp;
mod sweep;

pub use coverage::Coverage;
pub use denial::Explanation;
pub use item::{Item, Kind};
pub use sandbox::SandboxLabel;

pub use sweep::Swept;
