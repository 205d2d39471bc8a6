//! Reads records from a file that may be cut, compressed, newer than us, or not ours at all.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, Read},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use observatory_support::files::{Compression, FileError, input};
use serde::{Deserialize, de::IgnoredAny};
use strum::VariantNames;

use super::{
    Record,
    checksum::Checksum,
    expansion::{Expansion, MAX_FACTOR},
};
use crate::{
    files::{Damage, Error, upgrade},
    model::{Header, Text},
};

/// The longest line that is read.
pub(super) const MAX_LINE_BYTES: u64 = 16 << 20;
/// The largest zstd window, as a power of two: the memory that a file can make us reserve.
const MAX_WINDOW_LOG: u32 = 25;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
const BUFFER_BYTES: usize = 1 << 16;

/// Whether a file that starts with these bytes may be a recording, plain or compressed.
pub(crate) fn could_be_one(start: &[u8]) -> bool {
    Compression::of(start) == Some(Compression::Zstd) || without_margin(start).starts_with(b"{")
}

fn without_margin(line: &[u8]) -> &[u8] {
    line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii_start()
}

/// An iterator over the records of a file. It skips kinds that it does not know, and ends quietly
/// where the file was cut: the missing trailer tells the rest.
pub struct Reader {
    origin: Text,
    lines: Box<dyn BufRead + Send>,
    line: Vec<u8>,
    number: u64,
    seen_header: bool,
    checksum: Checksum,
    /// The size of the file. A pipe has none, so there the bytes `taken` from it stand in.
    size: u64,
    taken: Arc<AtomicU64>,
    expansion: Expansion,
}

impl Reader {
    /// Opens a recording, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = input::open(path)?;
        let size = file.metadata().map_or(0, |metadata| metadata.len());
        Self::new(file, size, input::name(path))
    }

    /// Reads `size` bytes of a recording that errors will call `origin`. For a pipe, give 0.
    pub fn new(source: impl Read + Send + 'static, size: u64, origin: Text) -> Result<Self, Error> {
        let taken = Arc::<AtomicU64>::default();
        let lines = decompress(Counted(source, taken.clone()))
            .map_err(|source| FileError::Read { file: origin.clone(), source })?;
        Ok(Self {
            origin,
            lines,
            line: Vec::new(),
            number: 0,
            seen_header: false,
            checksum: Checksum::default(),
            size,
            taken,
            expansion: Expansion::default(),
        })
    }

    /// The next record, or `None` at the end of the file.
    pub fn next_record(&mut self) -> Result<Option<Record>, Error> {
        while self.advance()? {
            if let Some(record) = self.parse()? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// The file and the line last read, for an error message.
    pub fn place(&self) -> String {
        format!("{}, line {}", self.origin, self.number)
    }

    pub(crate) fn origin(&self) -> Text {
        self.origin.clone()
    }

    pub(crate) fn damaged(&self, source: Damage) -> Error {
        Error::Damaged { file: self.origin(), line: self.number, source }
    }

    /// The current line, without its checksum and its line end.
    pub(crate) fn line(&self) -> &[u8] {
        &self.line
    }

    /// Moves to the next whole line that is not blank. False at the end of the file.
    pub(crate) fn advance(&mut self) -> Result<bool, Error> {
        while self.read_line()? {
            let is_ended = self.line.ends_with(b"\n");
            self.trim_line();
            if self.line.is_empty()
                || !is_ended && serde_json::from_slice::<IgnoredAny>(&self.line).is_err()
            {
                continue;
            }
            if let Err(damage) = self.checksum.verify(&mut self.line) {
                self.check_format()?;
                return Err(self.damaged(damage));
            }
            self.seen_header = self.seen_header || matches!(self.parse()?, Some(Record::Header(_)));
            if !self.seen_header {
                break;
            }
            return Ok(true);
        }
        if self.seen_header { Ok(false) } else { Err(Error::NotARecording { file: self.origin() }) }
    }

    /// The record on the current line, or `None` if it is of a kind that this release does not know.
    pub(crate) fn parse(&self) -> Result<Option<Record>, Error> {
        if self.line == upgrade::FORMAT_2_MARKER {
            return Ok(None);
        }
        let record = serde_json::from_slice::<Record>(&self.line);
        if matches!(record, Ok(Record::Header(_)) | Err(_)) {
            self.check_format()?;
        }
        match record {
            Ok(record) => Ok(Some(record)),
            Err(_) if !self.seen_header || is_unknown_kind(&self.line) => Ok(None),
            Err(error) => Err(self.damaged(Damage::BadLine(error.to_string().into()))),
        }
    }

    /// Fills `self.line`; false at the end of the file.
    fn read_line(&mut self) -> Result<bool, Error> {
        self.line.clear();
        self.number += 1;
        match self.lines.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut self.line) {
            Err(source) if source.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(FileError::Read { file: self.place().into(), source }.into());
            }
            _ => {}
        }
        let length = self.line.len() as u64;
        if length > MAX_LINE_BYTES {
            return Err(self.damaged(Damage::LongLine(MAX_LINE_BYTES)));
        }
        self.expansion.add(&self.line);
        let size = self.size.max(self.taken.load(Ordering::Relaxed));
        if self.expansion.is_too_far_for(size) {
            return Err(Error::ExpandsTooFar { file: self.origin(), factor: MAX_FACTOR });
        }
        Ok(length > 0)
    }

    fn trim_line(&mut self) {
        self.line.truncate(self.line.trim_ascii_end().len());
        let text = without_margin(&self.line);
        self.line.drain(..self.line.len() - text.len());
    }

    /// A newer header may not parse as ours, so its number is read on its own.
    fn check_format(&self) -> Result<(), Error> {
        #[derive(Deserialize)]
        struct AnyHeader {
            header: Version,
        }
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        match serde_json::from_slice(&self.line) {
            Ok(AnyHeader { header: Version { format } }) if format > Header::FORMAT.into() => {
                Err(Error::NewerFormat { file: self.origin(), format, known: Header::FORMAT })
            }
            _ => Ok(()),
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}

/// Only zstd is taken, and with a smaller window than other files may have.
fn decompress(source: impl Read + Send + 'static) -> io::Result<Box<dyn BufRead + Send>> {
    let (compression, source) = Compression::of_stream(source)?;
    let source = BufReader::with_capacity(BUFFER_BYTES, source);
    if compression != Some(Compression::Zstd) {
        return Ok(Box::new(source));
    }
    let mut decoder = zstd::Decoder::with_buffer(source)?;
    decoder.window_log_max(MAX_WINDOW_LOG)?;
    Ok(Box::new(BufReader::with_capacity(BUFFER_BYTES, decoder)))
}

/// Adds up the bytes that are read through it.
struct Counted<R>(R, Arc<AtomicU64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0
            .read(buffer)
            .inspect(|&length| _ = self.1.fetch_add(length as u64, Ordering::Relaxed))
    }
}

fn is_unknown_kind(line: &[u8]) -> bool {
    serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(line)
        .is_ok_and(|object| object.keys().all(|kind| !Record::VARIANTS.contains(&kind.as_str())))
}
