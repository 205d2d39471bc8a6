//! The layout of the maps and events of the kernel programs.

mod detail;

pub use detail::{DetailField, DetailSpec};
