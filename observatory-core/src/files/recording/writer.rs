//! Appends records to a file, so that all that was flushed survives the recorder's death.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::Result;

use super::{
    Record, Tick,
    checksum::Checksum,
    compressor::Compressor,
    format_2::{self, MarkerDue},
};
use crate::files::{
    Error,
    output::{self, Start},
};

/// This many counts and as many latencies, at their longest, fit in a line that the reader takes.
const MAX_TICK_ENTRIES: usize = 100_000;

pub struct Writer {
    path: PathBuf,
    lines: LineWriter,
}

impl Writer {
    /// A path that ends in `.zst` is compressed. A file that is being written already is refused.
    pub fn create(path: &Path) -> Result<Self> {
        Self::new(path, Start::Empty)
    }

    /// Adds a run to a recording that may already hold some.
    pub fn append(path: &Path) -> Result<Self> {
        Self::new(path, Start::AtTheEnd)
    }

    fn new(path: &Path, start: Start) -> Result<Self> {
        let lines = LineWriter::new(path, output::open_private(path, start)?);
        Ok(Self { path: path.to_owned(), lines: lines.map_err(cannot_write(path))? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends a record. A header, a tick, a gap or a trailer also flushes.
    pub fn write(&mut self, record: &Record) -> Result<()> {
        match record {
            Record::Header(header) => {
                format_2::split(header).iter().try_for_each(|it| self.append_line(it))
            }
            Record::Tick(tick)
                if tick.counts.len().max(tick.latencies.len()) > MAX_TICK_ENTRIES =>
            {
                self.append_in_pieces(tick)
            }
            _ => self.append_line(record),
        }
    }

    /// Counts and latencies add up, so several ticks with the same time say the same as one.
    fn append_in_pieces(&mut self, tick: &Tick) -> Result<()> {
        let empty = || Tick { at: tick.at, ..Tick::default() };
        let counts = tick.counts.chunks(MAX_TICK_ENTRIES);
        let counts = counts.map(|piece| Tick { counts: piece.to_vec(), ..empty() });
        let latencies = tick.latencies.chunks(MAX_TICK_ENTRIES);
        let latencies = latencies.map(|piece| Tick { latencies: piece.to_vec(), ..empty() });
        let last = Tick { in_flight: tick.in_flight.clone(), ..empty() };
        counts.chain(latencies).chain([last]).try_for_each(|it| self.append_line(&Record::Tick(it)))
    }

    fn append_line(&mut self, record: &Record) -> Result<()> {
        let line = serde_json::to_vec(record)?;
        Ok(self.lines.write(line).map_err(cannot_write(&self.path))?)
    }

    pub fn finish(self) -> Result<()> {
        Ok(self.lines.finish().map_err(cannot_write(&self.path))?)
    }
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Append { file: output::name(path), source }
}

/// Adds checksums and line ends to records that are JSON already, and compresses them.
pub(crate) struct LineWriter {
    stream: Stream,
    checksum: Checksum,
    marker: MarkerDue,
}

enum Stream {
    Plain(BufWriter<File>),
    Compressed(BufWriter<Compressor>),
}

impl LineWriter {
    /// `path` only says whether to compress.
    pub fn new(path: &Path, file: File) -> io::Result<Self> {
        let stream = if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zst")) {
            Stream::Compressed(BufWriter::new(Compressor::new(file)?))
        } else {
            Stream::Plain(BufWriter::new(file))
        };
        Ok(Self { stream, checksum: Checksum::default(), marker: MarkerDue::new() })
    }

    pub fn write(&mut self, line: Vec<u8>) -> io::Result<()> {
        if let Some(marker) = self.marker.before(&line) {
            self.seal_and_write(marker.to_vec())?;
        }
        self.seal_and_write(line)
    }

    fn seal_and_write(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        let out: &mut dyn Write = match &mut self.stream {
            Stream::Plain(out) => out,
            Stream::Compressed(out) => out,
        };
        let is_sealed = self.checksum.seal(&mut line);
        line.push(b'\n');
        out.write_all(&line)?;
        if is_sealed { out.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<()> {
        let file = match &mut self.stream {
            Stream::Plain(out) => out.flush().map(|()| out.get_ref())?,
            Stream::Compressed(out) => {
                out.flush()?;
                out.get_mut().finish()?
            }
        };
        // Closing would not do: a child between fork and exec may hold the file open.
        let _ = file.unlock();
        Ok(())
    }
}
