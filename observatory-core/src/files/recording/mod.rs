//! The `.obs` file: append-only JSON Lines, one [`Record`] a line. See docs/format.md.
//!
//! A file holds one run, or several one after another; each starts with its header.

mod checksum;
mod compressor;
mod expansion;
mod format_2;
pub(crate) mod line;
mod reader;
mod record;
mod source;
mod writer;

pub(crate) use reader::could_be_one;
pub use reader::{MAX_LINE_BYTES, Reader};
pub use record::{FORMAT, LatencyCount, PhaseMark, Record, RowId, Tick, Trailer, shell_status};
pub use source::Source;
pub(crate) use writer::LineWriter;
pub use writer::Writer;

pub use super::output::{create_private, create_private_dir};
