//! Answers as people and other programs read them.

pub mod export;
pub mod report;
