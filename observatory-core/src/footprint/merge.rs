//! Joins recordings into one file, in the order of the runs' ids, and drops nothing.
//!
//! Lines are copied as they are, so fields and records of a later release survive. A copy of a run is
//! left out only if another copy starts with every line of it.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use observatory_support::files::{
    FileError,
    output::{self, Access},
};
use tempfile::NamedTempFile;

use super::{Footprint, Run, Runs};
use crate::{
    files::{
        Error,
        recording::{LineWriter, Reader},
    },
    model::RunId,
};

/// What a merge of recordings wrote.
pub struct Merged {
    /// All of its runs.
    pub footprint: Footprint,
    /// How many copies of a run were left out.
    pub repeats: usize,
}

impl Merged {
    /// Reads all of `inputs` before it touches `output`, which may be one of them.
    pub fn write(inputs: &[PathBuf], output: &Path) -> Result<Merged, Error> {
        let mut spool = Spool::new().map_err(FileError::Temporary)?;
        inputs.iter().try_for_each(|input| spool.add(input))?;
        output::replace_with(output, Access::Private, |file| {
            spool.write_to(LineWriter::new(output, file)?)
        })?;
        let footprint = spool.runs.into_values().flatten().map(|copy| copy.run).collect();
        Ok(Merged { footprint, repeats: spool.repeats })
    }
}

/// The lines of all inputs, on disk: a day-long run has too many ticks to hold in memory.
struct Spool {
    file: BufWriter<NamedTempFile>,
    /// The copies of each run, the one that reaches furthest last.
    runs: BTreeMap<RunId, Vec<SpooledRun>>,
    repeats: usize,
}

struct SpooledRun {
    run: Run,
    bytes: Range<u64>,
}

impl Spool {
    fn new() -> io::Result<Self> {
        Ok(Self { file: BufWriter::new(NamedTempFile::new()?), runs: BTreeMap::new(), repeats: 0 })
    }

    fn add(&mut self, input: &Path) -> Result<(), Error> {
        let mut runs = Runs::new(Reader::open(input)?);
        loop {
            let start = self.file.stream_position().map_err(FileError::Temporary)?;
            let run = runs.next_run_with(|_, line, _| {
                let written = self.file.write_all(line);
                written
                    .and_then(|()| self.file.write_all(b"\n"))
                    .map_err(|it| Error::from(FileError::Temporary(it)))
            })?;
            let Some(run) = run else { return Ok(()) };
            self.keep(run, start).map_err(FileError::Temporary)?;
        }
    }

    /// Takes in the run whose lines reach from `start` to the end of the spool.
    fn keep(&mut self, run: Run, start: u64) -> io::Result<()> {
        self.file.flush()?;
        let (id, bytes) = (run.header.run.clone(), start..self.file.stream_position()?);
        let (mut copies, mut is_repeat) = (Vec::new(), false);
        for other in self.runs.remove(&id).unwrap_or_default() {
            if self.starts_with(&other.bytes, &bytes)? {
                is_repeat = true;
            } else if self.starts_with(&bytes, &other.bytes)? {
                self.repeats += 1;
                continue;
            }
            copies.push(other);
        }
        if is_repeat {
            self.repeats += 1;
        } else {
            let place = copies.partition_point(|other| run.supersedes(&other.run));
            copies.insert(place, SpooledRun { run, bytes });
        }
        self.runs.insert(id, copies);
        Ok(())
    }

    fn starts_with(&self, whole: &Range<u64>, start: &Range<u64>) -> io::Result<bool> {
        let mut whole = self.lines(whole)?;
        for line in self.lines(start)? {
            if whole.next().transpose()? != Some(line?) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn lines(&self, bytes: &Range<u64>) -> io::Result<io::Split<BufReader<io::Take<File>>>> {
        let mut file = self.file.get_ref().reopen()?;
        file.seek(SeekFrom::Start(bytes.start))?;
        Ok(BufReader::new(file.take(bytes.end - bytes.start)).split(b'\n'))
    }

    fn write_to(&self, mut writer: LineWriter) -> io::Result<()> {
        for copy in self.runs.values().flatten() {
            self.lines(&copy.bytes)?.try_for_each(|line| writer.write(line?))?;
        }
        writer.finish()
    }
}
