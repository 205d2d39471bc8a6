//! Answers as people and other programs read them.

pub mod advisories;
pub mod closing;
pub mod comparison;
pub mod cves;
pub mod export;
pub mod exposure;
pub mod report;
