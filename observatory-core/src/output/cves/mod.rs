//! The answer of `cves`: a report for people, and data for programs.

mod data;
mod grounds;
mod report;

pub(super) use data::CvesJson;
