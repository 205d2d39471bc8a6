//! Questions that are answered from a footprint. Nothing here knows how an answer is shown.

pub(crate) mod call;
pub mod catalog;
pub mod compare;
pub mod coverage;
pub mod cves;
pub mod exposure;
pub mod item;
pub mod primitive;
pub mod sandbox;
pub mod seccomp;
