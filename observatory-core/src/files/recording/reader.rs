//! Reads records from a file that may be cut, compressed, newer than us, or not ours at all.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, de::IgnoredAny};
use strum::VariantNames;

use super::{FORMAT, Record};
use crate::model::text::Text;

/// The longest line that is read.
pub const MAX_LINE_BYTES: u64 = 16 << 20;
/// A compressed file may grow by this factor, once it is past [`FREE_EXPANSION_BYTES`].
const MAX_EXPANSION: u64 = 200;
const FREE_EXPANSION_BYTES: u64 = 64 << 20;
/// The largest zstd window, as a power of two: the memory that a file can make us reserve.
const MAX_WINDOW_LOG: u32 = 25;
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// An iterator over the records of a file. It skips kinds that it does not know, and ends quietly
/// where the file was cut: the missing trailer tells the rest.
pub struct Reader {
    origin: String,
    lines: Box<dyn BufRead + Send>,
    line: Vec<u8>,
    number: u64,
    seen_header: bool,
    /// How many more bytes may come out of the decompressor.
    allowance: u64,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {origin}"))?;
        let size = file.metadata()?.len();
        Self::new(file, size, origin)
    }

    /// Reads `size` bytes of a recording that errors will call `origin`.
    pub fn new(source: impl Read + Send + 'static, size: u64, origin: String) -> Result<Self> {
        let mut source = BufReader::with_capacity(1 << 16, source);
        let start = source.fill_buf().with_context(|| format!("cannot read {origin}"))?;
        let (lines, allowance): (Box<dyn BufRead + Send>, _) = if start.starts_with(&ZSTD_MAGIC) {
            let mut decoder = zstd::Decoder::with_buffer(source)?;
            decoder.window_log_max(MAX_WINDOW_LOG)?;
            let allowance = size.saturating_mul(MAX_EXPANSION).max(FREE_EXPANSION_BYTES);
            (Box::new(BufReader::with_capacity(1 << 16, decoder)), allowance)
        } else {
            (Box::new(source), u64::MAX)
        };
        Ok(Self { origin, lines, line: Vec::new(), number: 0, seen_header: false, allowance })
    }

    /// The file and the line last read, for an error message.
    pub fn place(&self) -> String {
        format!("{}, line {}", self.origin, self.number)
    }

    /// Fills `self.line`; false at the end of the file.
    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        self.number += 1;
        match self.lines.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut self.line) {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                return Err(error).with_context(|| format!("cannot read {}", self.place()));
            }
            _ => {}
        }
        let length = self.line.len() as u64;
        ensure!(
            length <= MAX_LINE_BYTES,
            "{}: the line is longer than the limit of {} MiB; check that this is a recording",
            self.place(),
            MAX_LINE_BYTES >> 20
        );
        self.allowance = self.allowance.checked_sub(length).ok_or_else(|| {
            anyhow!(
                "{} expands to over {MAX_EXPANSION} times its size; if you trust it, unpack it with `zstd -d`",
                self.origin
            )
        })?;
        Ok(length > 0)
    }

    fn next_record(&mut self) -> Result<Option<Record>> {
        while self.read_line()? {
            let line = self.line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&self.line).trim_ascii();
            if line.is_empty() {
                continue;
            }
            let record = serde_json::from_slice::<Record>(line);
            if matches!(record, Ok(Record::Header(_)) | Err(_)) {
                self.check_format(line)?;
            }
            match record {
                Ok(record @ Record::Header(_)) => {
                    self.seen_header = true;
                    return Ok(Some(record));
                }
                _ if !self.seen_header => break,
                Ok(record) => return Ok(Some(record)),
                Err(_) if is_unknown_kind(line) || !self.line.ends_with(b"\n") => {}
                Err(error) => bail!(
                    "{} is damaged ({}); the lines before it open on their own",
                    self.place(),
                    Text::from(error.to_string())
                ),
            }
        }
        ensure!(
            self.seen_header,
            "{} is not a recording: it does not start with a whole header; make one with `observatory run` or `record`",
            self.origin
        );
        Ok(None)
    }

    /// A newer header may not parse as ours, so its number is read on its own.
    fn check_format(&self, line: &[u8]) -> Result<()> {
        #[derive(Deserialize)]
        struct AnyHeader {
            header: Version,
        }
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        match serde_json::from_slice(line) {
            Ok(AnyHeader { header: Version { format } }) if format > FORMAT.into() => bail!(
                "{} has format {format}, and this observatory reads up to format {FORMAT}; upgrade observatory",
                self.origin
            ),
            _ => Ok(()),
        }
    }
}

fn is_unknown_kind(line: &[u8]) -> bool {
    serde_json::from_slice::<std::collections::BTreeMap<String, IgnoredAny>>(line)
        .is_ok_and(|object| object.keys().all(|kind| !Record::VARIANTS.contains(&kind.as_str())))
}

impl Iterator for Reader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_record().transpose()
    }
}
