//! The answer of `cves`: a report for people, and data for programs.

mod data;
mod report;

pub use data::{json, openvex};
pub use report::{markdown, text};
