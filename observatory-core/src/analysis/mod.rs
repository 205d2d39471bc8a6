//! Questions that are answered from a footprint. Nothing here knows how an answer is shown.

pub mod catalog;
pub mod compare;
pub mod primitive;
pub mod seccomp;
