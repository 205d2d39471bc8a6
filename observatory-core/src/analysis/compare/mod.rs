//! Compares footprints: `diff`, the `check` gate and `merge`.
//!
//! Each side becomes an inventory of items, with the runs in which each appeared and what each run
//! could have seen. That is what keeps a lossy run from looking like an improvement, and a call
//! that comes and goes from looking like news.

mod baseline;
mod check;
mod comparison;
mod confinement;
mod diff;
mod growth;
mod inventory;
mod pair;
mod portable;
mod rare;
mod risk;
mod scope;
mod setting;
#[cfg(test)]
mod tests;
mod value;

pub use baseline::{AcceptedUses, Baseline, BaselineError, LineError, Updated};
pub(crate) use comparison::place;
pub use comparison::{Certainty, Change, Comparison, Sign, Verdict};
pub use diff::Options;
pub(crate) use rare::RareGroup;
pub(crate) use rare::is_listed_as;
pub use scope::Scope;

#[cfg(feature = "cves")]
pub(crate) use comparison::CveChanges;
