//! Appends records to a file, so that all that was flushed survives the recorder's death.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use observatory_support::files::{
    FileError,
    output::{self, Start},
};

use super::{Record, Tick, checksum::Checksum, compressor::Compressor};
use crate::files::Error;

/// This many counts and as many latencies, at their longest, fit in a line that the reader takes.
const MAX_TICK_ENTRIES: usize = 100_000;

/// Writes a recording, so that all that was flushed survives the recorder's death.
pub struct Writer {
    path: PathBuf,
    lines: LineWriter,
}

impl Writer {
    /// A path that ends in `.zst` is compressed. A file that is being written already is refused,
    /// and any other is kept as `NAME.old`.
    pub fn create(path: &Path) -> Result<Self, Error> {
        Self::new(path, Start::BesideOld)
    }

    /// Adds a run to a recording that may already hold some.
    pub fn append(path: &Path) -> Result<Self, Error> {
        Self::new(path, Start::AtTheEnd)
    }

    fn new(path: &Path, start: Start) -> Result<Self, Error> {
        let lines = LineWriter::new(path, output::open_private(path, start)?);
        Ok(Self { path: path.to_owned(), lines: lines.map_err(cannot_write(path))? })
    }

    /// The file that is being written.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends a record. A header, a tick, a gap or a trailer also flushes.
    pub fn write(&mut self, record: &Record) -> Result<(), Error> {
        match record {
            Record::Tick(tick)
                if tick.counts.len().max(tick.latencies.len()) > MAX_TICK_ENTRIES =>
            {
                self.append_in_pieces(tick)
            }
            _ => self.append_line(record),
        }
    }

    /// Counts and latencies add up, so several ticks with the same time say the same as one.
    fn append_in_pieces(&mut self, tick: &Tick) -> Result<(), Error> {
        let empty = || Tick { at: tick.at, ..Tick::default() };
        let counts = tick.counts.chunks(MAX_TICK_ENTRIES);
        let counts = counts.map(|piece| Tick { counts: piece.to_vec(), ..empty() });
        let latencies = tick.latencies.chunks(MAX_TICK_ENTRIES);
        let latencies = latencies.map(|piece| Tick { latencies: piece.to_vec(), ..empty() });
        let last = Tick { in_flight: tick.in_flight.clone(), ..empty() };
        counts.chain(latencies).chain([last]).try_for_each(|it| self.append_line(&Record::Tick(it)))
    }

    fn append_line(&mut self, record: &Record) -> Result<(), Error> {
        let line = serde_json::to_vec(record).map_err(io::Error::from);
        line.and_then(|line| self.lines.write(line)).map_err(cannot_write(&self.path))
    }

    /// Flushes the file and unlocks it.
    pub fn finish(self) -> Result<(), Error> {
        self.lines.finish().map_err(cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| FileError::Append { file: output::name(path), source }.into()
}

/// Adds checksums and line ends to records that are JSON already, and compresses them.
pub(crate) struct LineWriter {
    stream: Stream,
    checksum: Checksum,
}

enum Stream {
    Plain(BufWriter<File>),
    Compressed(BufWriter<Compressor>),
}

impl LineWriter {
    /// `path` only says whether to compress.
    pub(crate) fn new(path: &Path, file: File) -> io::Result<Self> {
        let stream = if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zst")) {
            Stream::Compressed(BufWriter::new(Compressor::new(file)?))
        } else {
            Stream::Plain(BufWriter::new(file))
        };
        Ok(Self { stream, checksum: Checksum::default() })
    }

    pub(crate) fn write(&mut self, mut line: Vec<u8>) -> io::Result<()> {
        let out: &mut dyn Write = match &mut self.stream {
            Stream::Plain(out) => out,
            Stream::Compressed(out) => out,
        };
        let is_sealed = self.checksum.seal(&mut line);
        line.push(b'\n');
        out.write_all(&line)?;
        if is_sealed { out.flush() } else { Ok(()) }
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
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
