//! Where a run's records go: into its live footprint, and into a file if there is one.

use std::path::Path;

use anyhow::{Error, Result, ensure};
use observatory_core::{
    files::recording::{Record, Trailer, Writer},
    footprint::{Live, Run},
    model::{Gap, GapKind, Millis},
};

pub struct Sink {
    live: Live,
    writer: Option<Writer>,
    /// The first thing that went wrong. The run goes on, so that the sandbox is not disturbed.
    failure: Option<Error>,
}

impl Sink {
    pub fn new(live: Live) -> Self {
        Self { live, writer: None, failure: None }
    }

    /// Starts a file with all that is known so far.
    pub fn open(&mut self, path: &Path, append: bool) -> Result<()> {
        ensure!(self.writer.is_none(), "a recording is being written already; stop it first");
        let mut writer = if append { Writer::append(path) } else { Writer::create(path) }?;
        self.live.read(Run::unfold).iter().try_for_each(|record| writer.write(record))?;
        self.writer = Some(writer);
        Ok(())
    }

    pub fn is_recording(&self) -> bool {
        self.writer.is_some()
    }

    /// Ends the file while the run goes on.
    pub fn close_early(&mut self, at: Millis) -> Result<()> {
        let Some(mut writer) = self.writer.take() else { return Ok(()) };
        let gap =
            Gap::new(GapKind::Interrupted, "the recording was stopped while the target still ran");
        writer.write(&Record::Gap(gap))?;
        writer.write(&Record::Trailer(Trailer { at, status: None }))?;
        writer.finish()
    }

    pub fn take(&mut self, records: Vec<Record>) {
        if let Some(writer) = &mut self.writer
            && let Err(error) = records.iter().try_for_each(|record| writer.write(record))
        {
            log::warn!("{error:#}");
            self.writer = None;
            self.fail(error);
        }
        if let Err(error) = self.live.apply(records) {
            self.fail(error);
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
    }

    pub fn finish(&mut self, trailer: Trailer) -> Result<Run> {
        self.take(vec![Record::Trailer(trailer)]);
        self.writer.take().map(Writer::finish).transpose()?;
        self.failure.take().map_or_else(|| Ok(self.live.read(Run::clone)), Err)
    }
}
