//! Joins recordings into one file: each run once, in the order of the runs' ids.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::{
    files::recording::{Reader, Record, Writer},
    footprint::{Footprint, Run},
    model::RunId,
};

const CANNOT_SPOOL: &str = "cannot write a temporary file; free some space, or set TMPDIR";

pub struct Merged {
    pub footprint: Footprint,
    /// How many copies of a run were left out.
    pub repeats: usize,
}

/// Reads all of `inputs` before it touches `output`, which may be one of them.
pub fn merge(inputs: &[PathBuf], output: &Path) -> Result<Merged> {
    let mut spool = Spool::new()?;
    inputs.iter().try_for_each(|input| spool.add(input))?;
    // A file that is being replaced stays whole until its successor is.
    if output.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
        let cannot_replace = || format!("cannot replace {}; it is unchanged", output.display());
        let successor = tempfile::Builder::new()
            .suffix(output.file_name().unwrap_or_default())
            .tempfile_in(output.parent().unwrap_or(Path::new(".")))
            .with_context(cannot_replace)?;
        spool.write_to(successor.path()).with_context(cannot_replace)?;
        successor.persist(output).with_context(cannot_replace)?;
    } else {
        spool.write_to(output)?;
    }
    let footprint = spool.runs.into_values().map(|(run, _)| run).collect();
    Ok(Merged { footprint, repeats: spool.repeats })
}

/// The records of all inputs, on disk: a day-long run has too many ticks to hold in memory.
struct Spool {
    file: BufWriter<NamedTempFile>,
    length: u64,
    runs: BTreeMap<RunId, (Run, Range<u64>)>,
    repeats: usize,
}

impl Spool {
    fn new() -> Result<Self> {
        let file = BufWriter::new(NamedTempFile::new().context(CANNOT_SPOOL)?);
        Ok(Self { file, length: 0, runs: BTreeMap::new(), repeats: 0 })
    }

    fn add(&mut self, input: &Path) -> Result<()> {
        let mut reader = Reader::open(input)?;
        let mut current: Option<(Run, u64)> = None;
        while let Some(record) = reader.next().transpose()? {
            let mut line = serde_json::to_vec(&record)?;
            line.push(b'\n');
            match (record, &mut current) {
                (Record::Header(header), _) => {
                    let ended = current.replace((Run::new(header), self.length));
                    self.keep(ended);
                }
                (record, Some((run, _))) => run.apply(record).with_context(|| reader.place())?,
                (_, None) => unreachable!("the reader yields a header first"),
            }
            self.file.write_all(&line).context(CANNOT_SPOOL)?;
            self.length += line.len() as u64;
        }
        self.keep(current);
        self.file.flush().context(CANNOT_SPOOL)
    }

    /// Of two copies of one run, keeps the one that was cut later.
    fn keep(&mut self, ended: Option<(Run, u64)>) {
        let Some((run, start)) = ended else { return };
        let kept = self.runs.get(&run.header.run);
        self.repeats += usize::from(kept.is_some());
        if kept.is_none_or(|(kept, _)| kept.records() < run.records()) {
            self.runs.insert(run.header.run.clone(), (run, start..self.length));
        }
    }

    fn write_to(&self, output: &Path) -> Result<()> {
        let mut writer = Writer::create(output)?;
        for (id, (_, place)) in &self.runs {
            let mut file = self.file.get_ref().reopen()?;
            file.seek(SeekFrom::Start(place.start))?;
            let size = place.end - place.start;
            for record in Reader::new(file.take(size), size, format!("the copy of run {id}"))? {
                writer.write(&record?)?;
            }
        }
        writer.finish()
    }
}
