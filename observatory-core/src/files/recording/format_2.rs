//! Keeps a run in format 1 until it holds a row or a gap of a surface that format 1 lacks.
//!
//! A header is written before anybody knows whether it will. So the header leaves those surfaces to
//! a record that an older reader skips, and [`MARKER`] comes before the first such row or gap.

use strum::VariantArray;

use super::{Record, line};
use crate::model::{Header, Surface};

/// A reader of format 1 takes it for a newer header, and refuses the file by its format's number.
pub const MARKER: &[u8] = br#"{"header":{"format":2}}"#;

/// Splits a header into one that format 1 can read and, if needed, a record of the newer surfaces.
pub fn split(header: &Header) -> Vec<Record> {
    let mut header = header.clone();
    let observed = header.observed.extract_if(.., |it| !it.is_in_format_1()).collect();
    let unobserved = header.unobserved.extract_if(.., |it| !it.surface.is_in_format_1()).collect();
    let more = Record::MoreSurfaces { observed, unobserved };
    let none = Record::MoreSurfaces { observed: Default::default(), unobserved: Vec::new() };
    [Record::Header(header), more].into_iter().filter(|record| *record != none).collect()
}

/// Knows where in a file the marker is due.
pub struct MarkerDue {
    /// Each surface's field, as it stands in a line. Inside a text its quotes would be escaped.
    fields: Vec<String>,
    is_written: bool,
}

impl MarkerDue {
    pub fn new() -> Self {
        let later = Surface::VARIANTS.iter().filter(|it| !it.is_in_format_1());
        Self { fields: later.map(|it| format!(r#""surface":"{it}""#)).collect(), is_written: false }
    }

    /// Whether the marker must be written before this line. Call it for every line, in order.
    pub fn before(&mut self, line: &[u8]) -> bool {
        let is_due = !self.is_written
            && matches!(line::kind(line), Some(b"row" | b"gap"))
            && str::from_utf8(line)
                .is_ok_and(|line| self.fields.iter().any(|it| line.contains(it)));
        self.is_written = is_due || self.is_written && line::kind(line) != Some(b"header");
        is_due
    }
}
