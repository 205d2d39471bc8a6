//! Compares what a guest read with the same read on the host. See docs/leaks.md.

mod survey;
mod verdict;

pub use survey::Survey;
pub(crate) use verdict::{Context, judge};
