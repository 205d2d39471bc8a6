//! A recording that can be read more than once, even if it came from a pipe.

use std::{
    fs::File,
    io::{self, BufWriter, Read, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use observatory_support::files::{FileError, input};

use super::Reader;
use crate::{files::Error, model::Text};

/// Every reading sees the same bytes, although a recorder may still be adding to the file.
#[derive(Clone)]
pub struct Source {
    file: Arc<File>,
    bytes: Range<u64>,
    origin: Text,
}

impl Source {
    /// Opens a recording. A pipe is first copied to a temporary file.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let (mut file, origin) = (input::open(path)?, input::name(path));
        match (file.metadata(), file.stream_position()) {
            (Ok(metadata), Ok(start)) if metadata.is_file() => {
                Ok(Self { file: Arc::new(file), bytes: start..metadata.len(), origin })
            }
            _ => Self::copy_of(Reader::new(file, 0, origin)?),
        }
    }

    /// Keeps what is left of `reader` in a temporary file.
    pub fn copy_of(mut reader: Reader) -> Result<Self, Error> {
        let mut copy = BufWriter::new(tempfile::tempfile().map_err(FileError::Temporary)?);
        while reader.advance()? {
            let written = copy.write_all(reader.line()).and_then(|()| copy.write_all(b"\n"));
            written.map_err(FileError::Temporary)?;
        }
        let length = copy.stream_position().map_err(FileError::Temporary)?;
        let file = copy.into_inner().map_err(|error| FileError::Temporary(error.into_error()))?;
        Ok(Self { file: Arc::new(file), bytes: 0..length, origin: reader.origin() })
    }

    /// A new reader, at the start.
    pub fn reader(&self) -> Result<Reader, Error> {
        let size = self.bytes.end.saturating_sub(self.bytes.start);
        let stream = Position { file: self.file.clone(), offset: self.bytes.start };
        Reader::new(stream.take(size), size, self.origin.clone())
    }
}

/// One reader's own place in a file that several share.
struct Position {
    file: Arc<File>,
    offset: u64,
}

impl Read for Position {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&length| self.offset += length as u64)
    }
}
