//! Compares footprints: `diff`, the `check` gate and `merge`.
//!
//! Each side becomes an inventory of items, with the runs in which each appeared and what each run
//! could have seen. That is what keeps a lossy run from looking like an improvement, and a call
//! that comes and goes from looking like news.

mod baseline;
mod comparison;
mod confinement;
mod diff;
mod gate;
mod inventory;
mod item;
mod merge;
mod pair;
mod rare;
mod render;
mod scope;
mod setting;
mod sight;
#[cfg(test)]
mod tests;

pub use baseline::{Baseline, Updated, update};
pub use comparison::{CeilingSize, Certainty, Change, Comparison, Line, Section, Sign, Verdict};
pub use diff::{Options, diff};
pub use gate::check;
pub use item::{Item, Kind};
pub use merge::{Merged, merge};
pub use rare::{RareGroup, RareList};
pub use scope::Scope;
