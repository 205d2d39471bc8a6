//! The `.obs` file: append-only JSON Lines, one [`Record`] a line. See docs/format.md.
//!
//! A file holds one run, or several one after another; each starts with its header.

mod checksum;
mod compressor;
mod expansion;
pub(crate) mod line;
mod reader;
mod record;
mod source;
mod writer;

pub use reader::Reader;
pub(crate) use reader::could_be_one;
pub use record::{LatencyCount, PhaseMark, Record, RowId, Tick, Trailer};
pub use source::Source;
pub(crate) use writer::LineWriter;
pub use writer::Writer;
