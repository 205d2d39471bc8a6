//! Turns a footprint into text, JSON and CSV, and holds the pieces that all reports share.

pub mod ceiling;
mod data;
pub mod describe;
pub mod escape;
pub mod format;
pub mod leaks;
mod listing;
pub mod primitives;
mod selection;
mod side_by_side;
mod summary;
mod table;
mod totals;
pub mod trace;

pub use data::{ReportError, csv, json};
pub use listing::{Layout, Order, listing};
pub use selection::{Column, Selection};
pub use side_by_side::{Contender, side_by_side};
pub use summary::{status, summary, why_unobserved};
pub use table::{Align, Table, WIDTH, packed, paragraph, sections, wrap};

pub use crate::model::{Pattern, phrase::shorten};
