//! What `show` prints of a footprint, and the choices that shape it.

pub mod ceiling;
mod data;
mod denials;
pub(super) mod describe;
mod leaks;
mod listing;
mod primitives;
mod reach;
mod risks;
mod selection;
mod side_by_side;
mod summary;
mod totals;
mod trace;

pub(super) use data::ShowJson;
pub use listing::{Layout, Order};
pub use selection::{Column, Selection};
