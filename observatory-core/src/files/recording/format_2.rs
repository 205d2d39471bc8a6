//! Keeps a run in format 1 until it holds a row or a gap of a surface that format 1 lacks.
//!
//! A header is written before anybody knows whether it will. So the header leaves those surfaces to
//! a record that an older reader skips, and one of the [`MARKERS`] comes before the first such row or gap.

use strum::VariantArray;

use super::{Record, line};
use crate::model::{GapKind, Header, Surface};

/// Of format 2, and of format 3, which adds a kind of gap. An older reader takes such a line for a
/// newer header, and refuses the file by its format's number.
pub const MARKERS: [&[u8]; 2] = [br#"{"header":{"format":2}}"#, br#"{"header":{"format":3}}"#];

/// Splits a header into one that format 1 can read and, if needed, a record of the newer surfaces.
pub fn split(header: &Header) -> Vec<Record> {
    let mut header = header.clone();
    let observed = header.observed.extract_if(.., |it| !it.is_in_format_1()).collect();
    let unobserved = header.unobserved.extract_if(.., |it| !it.surface.is_in_format_1()).collect();
    let more = Record::MoreSurfaces { observed, unobserved };
    let none = Record::MoreSurfaces { observed: Default::default(), unobserved: Vec::new() };
    [Record::Header(header), more].into_iter().filter(|record| *record != none).collect()
}

/// Knows where in a file a marker is due.
pub struct MarkerDue([Later; 2]);

/// What one format added.
struct Later {
    marker: &'static [u8],
    /// Each new value's field, as it stands in a line. Inside a text its quotes would be escaped.
    fields: Vec<String>,
    is_written: bool,
}

impl MarkerDue {
    pub fn new() -> Self {
        let surfaces = Surface::VARIANTS.iter().filter(|it| !it.is_in_format_1());
        let surfaces = surfaces.map(|it| format!(r#""surface":"{it}""#)).collect();
        let gaps = vec![format!(r#""kind":"{}""#, GapKind::UnreadGates)];
        let later = |marker, fields| Later { marker, fields, is_written: false };
        Self([later(MARKERS[1], gaps), later(MARKERS[0], surfaces)])
    }

    /// The marker that must be written before this line. Call it for every line, in order.
    pub fn before(&mut self, line: &[u8]) -> Option<&'static [u8]> {
        match line::kind(line)? {
            b"header" => self.0.iter_mut().for_each(|later| later.is_written = false),
            b"row" | b"gap" => {
                let line = str::from_utf8(line).ok()?;
                let mut due = self.0.iter_mut().filter(|later| !later.is_written);
                let later = due.find(|later| later.fields.iter().any(|it| line.contains(it)))?;
                later.is_written = true;
                return Some(later.marker);
            }
            _ => {}
        }
        None
    }
}
