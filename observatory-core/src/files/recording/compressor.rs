//! Compresses a recording, but never so well that the reader would take it for a bomb.

use std::{
    fs::File,
    io::{self, Write},
};

use super::expansion::{FREE_BYTES, MAX_FACTOR};

const LEVEL: i32 = 3;
/// Starts a frame that every zstd decoder skips (RFC 8878, section 3.1.2).
const SKIPPABLE_FRAME: u32 = 0x184d_2a50;
/// Each padding ends a frame, and the next frame cannot refer back to it, so padding comes in bulk.
const LEAST_PADDING: u64 = 16 << 10;

pub(super) struct Compressor {
    frame: zstd::Encoder<'static, CountedFile>,
    /// How many bytes we have been given.
    expanded: u64,
    /// How many of them need no bytes in the file to justify them.
    free: u64,
}

impl Compressor {
    pub(super) fn new(file: File) -> io::Result<Self> {
        // The runs that a file already holds may have used all of the reader's free bytes.
        let free = if file.metadata()?.len() == 0 { FREE_BYTES / 2 } else { 0 };
        Ok(Self { frame: begin_frame(CountedFile { file, written: 0 })?, expanded: 0, free })
    }

    pub(super) fn finish(&mut self) -> io::Result<&File> {
        self.frame.do_finish()?;
        Ok(&self.frame.get_ref().file)
    }

    /// How many bytes the file lacks, to expand to all that we have been given.
    fn shortfall(&self) -> u64 {
        let needed = self.expanded.saturating_sub(self.free).div_ceil(MAX_FACTOR);
        needed.saturating_sub(self.frame.get_ref().written)
    }

    fn pad(&mut self, length: u64) -> io::Result<()> {
        self.frame.do_finish()?;
        let out = self.frame.get_mut();
        let stated = u32::try_from(length).map_err(io::Error::other)?;
        out.write_all(&[SKIPPABLE_FRAME, stated].map(u32::to_le_bytes).concat())?;
        out.write_all(&vec![0; stated as usize])?;
        let out = CountedFile { file: out.file.try_clone()?, written: out.written };
        self.frame = begin_frame(out)?;
        Ok(())
    }
}

impl Write for Compressor {
    /// Padding goes before the bytes that need it, since a reader may get the file through a pipe,
    /// or cut short.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.expanded += bytes.len() as u64;
        // Nothing is padded before the header, which is flushed at once and is never repetitive.
        if self.shortfall() > 0 && self.frame.get_ref().written > 0 {
            // What the encoder still holds may be enough.
            self.frame.flush()?;
            if let shortfall @ 1.. = self.shortfall() {
                self.pad(shortfall.max(LEAST_PADDING))?;
            }
        }
        self.frame.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.frame.flush()
    }
}

fn begin_frame(out: CountedFile) -> io::Result<zstd::Encoder<'static, CountedFile>> {
    let mut frame = zstd::Encoder::new(out, LEVEL)?;
    frame.include_checksum(true)?;
    Ok(frame)
}

struct CountedFile {
    file: File,
    written: u64,
}

impl Write for CountedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&length| self.written += length as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
