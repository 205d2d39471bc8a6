//! Appends records to a file, so that all that was flushed survives the recorder's death.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Record, create_private, output::append_private};

const ZSTD_LEVEL: i32 = 3;

enum Sink {
    Plain(BufWriter<File>),
    Compressed(BufWriter<zstd::Encoder<'static, File>>),
}

pub struct Writer {
    path: PathBuf,
    sink: Sink,
}

impl Writer {
    /// A path that ends in `.zst` is compressed.
    pub fn create(path: &Path) -> Result<Self> {
        Self::new(path, create_private(path)?)
    }

    /// Adds a run to a recording that may already hold some.
    pub fn append(path: &Path) -> Result<Self> {
        Self::new(path, append_private(path)?)
    }

    fn new(path: &Path, file: File) -> Result<Self> {
        let sink = if path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("zst")) {
            Sink::Compressed(BufWriter::new(zstd::Encoder::new(file, ZSTD_LEVEL)?))
        } else {
            Sink::Plain(BufWriter::new(file))
        };
        Ok(Self { path: path.to_owned(), sink })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Appends a record. A header, a tick or a trailer also flushes.
    pub fn write(&mut self, record: &Record) -> Result<()> {
        let out: &mut dyn Write = match &mut self.sink {
            Sink::Plain(out) => out,
            Sink::Compressed(out) => out,
        };
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        let flushes = matches!(record, Record::Header(_) | Record::Tick(_) | Record::Trailer(_));
        out.write_all(&line)
            .and_then(|()| if flushes { out.flush() } else { Ok(()) })
            .with_context(|| cannot_write(&self.path))
    }

    pub fn finish(self) -> Result<()> {
        match self.sink {
            Sink::Plain(mut out) => out.flush(),
            Sink::Compressed(mut out) => out.flush().and_then(|()| out.get_mut().do_finish()),
        }
        .with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}; what was written before still opens", path.display())
}
