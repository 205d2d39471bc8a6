//! Answers as people and other programs read them.
//!
//! Most are methods of the answer itself, such as [`Footprint::summary`] and [`Comparison::json`].
//! A report for people is one document, which has `text`, `coloured_text`, `markdown` and, with the
//! feature of that name, `html`.
//!
//! [`Footprint::summary`]: crate::footprint::Footprint::summary
//! [`Comparison::json`]: crate::analysis::compare::Comparison::json

mod comparison;
#[cfg(feature = "cves")]
mod cves;
mod error;
mod export;
mod exposure;
pub mod report;
mod schema;

pub use comparison::ChangeLine;
pub use error::ReportError;
pub use exposure::ExposureReport;
pub use schema::schemas;
