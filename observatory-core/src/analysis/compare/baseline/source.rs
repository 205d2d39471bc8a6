//! Loads a baseline, and answers alike for a recording and a text file.

use std::{
    io::{Cursor, Read},
    path::Path,
};

use observatory_support::files::{FileError, input};

use super::{error::BaselineError, text_file::TextFile};
use crate::{
    analysis::{
        compare::{inventory::Inventory, value::Value},
        coverage::BlindSpot,
        item::Item,
    },
    files::recording::{self, Reader},
    footprint::Footprint,
};

/// The largest text baseline that is read.
const MAX_TEXT_BYTES: u64 = 8 << 20;

/// What `check` accepts: an earlier recording, or a text file that a person has reviewed.
pub struct Baseline(pub(super) Source);

pub(super) enum Source {
    Recording(Footprint),
    Text(Box<TextFile>),
}

impl Baseline {
    /// Tells a recording from text by its first bytes, whatever the file is called. It is opened
    /// once, since it may be a pipe from `git show`.
    pub fn open(path: &Path) -> Result<Self, BaselineError> {
        let origin = input::name(path);
        let cannot_read = |source| FileError::Read { file: origin.clone(), source };
        let file = input::open(path).map_err(BaselineError::Open)?;
        let size = file.metadata().map_err(cannot_read)?.len();
        let mut start = Vec::new();
        (&file).take(MAX_TEXT_BYTES + 1).read_to_end(&mut start).map_err(cannot_read)?;
        if recording::could_be_one(&start) {
            let reader = Reader::new(Cursor::new(start).chain(file), size, origin.clone())?;
            return Ok(Footprint::read(reader)?.into());
        }
        if start.len() as u64 > MAX_TEXT_BYTES {
            return Err(BaselineError::TooLarge { origin, limit_mib: MAX_TEXT_BYTES >> 20 });
        }
        match input::decode(&start) {
            Ok(text) => Self::parse(&text, &origin),
            Err(source) => Err(FileError::NotText { file: origin, source }.into()),
        }
    }

    /// Reads a text baseline that errors will call `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self, BaselineError> {
        TextFile::parse(text, origin).map(|file| Self(Source::Text(Box::new(file))))
    }

    /// Whether it is a recording rather than a text file.
    pub fn is_recording(&self) -> bool {
        matches!(self.0, Source::Recording(_))
    }

    /// Whether it says nothing at all, as a file that was emptied by mistake does.
    pub fn is_blank(&self) -> bool {
        matches!(&self.0, Source::Text(file) if file.lines.is_empty())
    }

    pub(crate) fn recording(&self) -> Option<&Footprint> {
        match &self.0 {
            Source::Recording(footprint) => Some(footprint),
            Source::Text(_) => None,
        }
    }

    /// A text file that does not say what it observed is taken to match the recording `now`.
    pub(crate) fn inventory(&self, now: &Inventory) -> Inventory {
        match &self.0 {
            Source::Recording(footprint) => Inventory::of(footprint),
            Source::Text(file) => file.inventory(now),
        }
    }

    pub(crate) fn ignores(&self, item: &Item, value: &Value) -> bool {
        matches!(&self.0, Source::Text(file) if file.rules.iter().any(|rule| rule.covers(item, value)))
    }

    /// Whether everything that could hide in this spot is ignored anyway.
    pub(crate) fn ignores_all(&self, spot: &BlindSpot) -> bool {
        matches!(&self.0, Source::Text(file) if file.rules.iter().any(|rule| rule.covers_all(spot)))
    }
}

impl From<Footprint> for Baseline {
    fn from(footprint: Footprint) -> Self {
        Self(Source::Recording(footprint))
    }
}
