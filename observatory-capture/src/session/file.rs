//! Writes a recording on a thread of its own, since a disk or a pipe may block for any time.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use observatory_core::{
    files::{Record, Writer},
    model::{Gap, GapKind, Text},
};
use observatory_support::files::output;

use super::Subscription;
use crate::interrupt;

/// Once we are asked to end, an output that takes nothing for this long is given up.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct FileThread {
    name: Text,
    thread: JoinHandle<Result<()>>,
    /// How many records are out.
    written: Arc<AtomicU64>,
}

impl FileThread {
    /// Returns once the header is written, so that a bad path fails before anything is started.
    pub(crate) fn start(path: &Path, append: bool, records: Subscription) -> Result<Self> {
        let written = Arc::<AtomicU64>::default();
        let thread = thread::Builder::new().name("writer".into()).spawn({
            let (path, written) = (path.to_owned(), written.clone());
            move || {
                let writer = if append { Writer::append(&path) } else { Writer::create(&path) }?;
                write_all(writer, records, &written).inspect_err(|error| {
                    // The run may go on for hours, and its user should not learn of this only then.
                    if written.load(Ordering::Relaxed) > 0 {
                        log::warn!("{error:#}");
                    }
                })
            }
        })?;
        let file = Self { name: output::name(path), thread, written };
        file.wait_until(|| file.written() > 0 || !file.is_writing())?;
        if file.written() == 0 {
            return Err(file.join().err().unwrap_or_else(|| anyhow!("no header was written")));
        }
        Ok(file)
    }

    pub(crate) fn is_writing(&self) -> bool {
        !self.thread.is_finished()
    }

    /// Waits for the last record. The subscription must have been ended.
    pub(crate) fn join(self) -> Result<()> {
        self.wait_until(|| !self.is_writing())?;
        self.thread
            .join()
            .map_err(|_| anyhow!("the writer crashed; please report the message above"))?
    }

    fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    fn wait_until(&self, is_done: impl Fn() -> bool) -> Result<()> {
        let (mut written, mut since) = (self.written(), Instant::now());
        while !is_done() {
            if written != self.written() {
                (written, since) = (self.written(), Instant::now());
            }
            if interrupt::received().is_some() && since.elapsed() > PATIENCE {
                bail!(
                    "gave up on {}, which takes no data; if it is a pipe, check that something reads it",
                    self.name
                );
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

fn write_all(mut writer: Writer, records: Subscription, written: &AtomicU64) -> Result<()> {
    for batch in records {
        let Ok(batch) = batch else {
            let why = "the output was too slow to keep up with the recorder";
            writer.write(&Record::Gap(Gap::new(GapKind::CutFile, why)))?;
            let name = output::name(writer.path());
            writer.finish()?;
            bail!("{name} ends early, since {why}; it still opens, but record to a faster disk");
        };
        for record in &batch {
            writer.write(record)?;
            written.fetch_add(1, Ordering::Relaxed);
        }
    }
    Ok(writer.finish()?)
}
