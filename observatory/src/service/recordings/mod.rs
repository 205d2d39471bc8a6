//! Cuts one endless run into recordings. Each is a run of its own that describes the sandboxes it found
//! running, and holds only the counts of its own time, so the files add up exactly.

mod budget;
mod file;
mod folder;
mod retention;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use observatory_core::{
    files::Record,
    model::{Millis, SandboxId, Text},
};

use self::{
    budget::Budgets,
    file::{OVER_BUDGET, Recording},
    folder::{Job, Report},
};
use super::{event::Trouble, living::Living, metrics::Metrics};

pub(crate) use self::{folder::Folder, retention::Retention};

/// How soon a paused recording is tried again.
const RETRY: Duration = Duration::from_secs(2);
const SHORTEST: Duration = Duration::from_secs(1);
const SLOW_DISK: &str = "the disk is too slow to keep up";

pub(crate) struct Recordings {
    pub folder: Folder,
    /// The file that was opened last. `None` while recording is paused.
    pub path: Option<Text>,
    /// `None` while recording is paused.
    open: Option<Recording>,
    budgets: Budgets,
    /// When the last recording was started, or given up.
    changed: Option<Instant>,
    /// The last tick that is known to be in a file, while later ones may be in none.
    paused_since: Option<Millis>,
    /// Why recording last paused, if it ever did.
    failure: Option<String>,
    troubles: Vec<Trouble>,
    metrics: Arc<Metrics>,
}

impl Recordings {
    pub(crate) fn new(folder: Folder, metrics: Arc<Metrics>) -> Self {
        Self {
            budgets: Budgets::new(folder.retention),
            folder,
            path: None,
            open: None,
            changed: None,
            paused_since: None,
            failure: None,
            troubles: Vec::new(),
            metrics,
        }
    }

    pub(crate) fn write(&mut self, record: Record, living: &Living) {
        if let Some(open) = &mut self.open {
            open.add(record, living, &mut self.budgets);
        }
    }

    pub(crate) fn forget(&mut self, sandbox: SandboxId) {
        self.budgets.forget(sandbox);
    }

    /// The gaps since the last call, each with its sandbox if it is not of the whole host.
    pub(crate) fn take_troubles(&mut self) -> Vec<(Trouble, Option<SandboxId>)> {
        let over_budget = self.budgets.take_losers().into_iter().map(|sandbox| {
            let why = format!("{OVER_BUDGET}, so part of it is not recorded; its alerts go on");
            (Trouble::new(Trouble::NOT_RECORDED, why), Some(sandbox))
        });
        self.troubles.drain(..).map(|trouble| (trouble, None)).chain(over_budget).collect()
    }

    /// Hands records to the disk, and starts the next recording when that is due.
    pub(crate) fn maintain(&mut self, living: &Living) {
        self.take_reports(living);
        let (retention, age) =
            (self.folder.retention, self.changed.map_or(Duration::MAX, |it| it.elapsed()));
        let is_due = match &self.open {
            // A recording is known by its first tick, so each must have one of its own.
            Some(open) if age < SHORTEST || open.start == living.elapsed => false,
            Some(_) => {
                age >= retention.rotate.min(retention.keep)
                    || self.folder.bytes_written() >= retention.bytes_per_file()
            }
            None => age >= RETRY,
        };
        let job = match &mut self.open {
            _ if is_due => self.rotate(living),
            Some(open) if !open.unwritten.is_empty() => {
                Job::Write(std::mem::take(&mut open.unwritten))
            }
            _ => return,
        };
        if !self.folder.send(job, living.elapsed) {
            self.pause(SLOW_DISK.to_owned(), self.folder.written_until());
        }
    }

    /// Hands the last records to the disk.
    pub(crate) fn close(&mut self, living: &Living) {
        let last = self.open.as_mut().map(|open| {
            // After a failure, no trailer has done this.
            open.release_all(living, &mut self.budgets);
            std::mem::take(&mut open.unwritten)
        });
        self.folder.send(Job::Close(last.unwrap_or_default()), living.elapsed);
    }

    /// Once the disk has had its time: says why some time of the run is in no recording, if any is.
    pub(crate) fn loss(&mut self, living: &Living) -> Option<String> {
        let is_unfinished = self.folder.pending() > 0;
        self.take_reports(living);
        if is_unfinished {
            self.pause(SLOW_DISK.to_owned(), self.folder.written_until());
        }
        let cause = self.failure.clone()?;
        self.end_pause(&format!("the last recording ends early: {cause}"), living.elapsed, living);
        Some(format!("lost part of the recordings: {cause}"))
    }

    fn rotate(&mut self, living: &Living) -> Job {
        let last = self.open.take().map(|open| open.close(living, &mut self.budgets));
        let mut next = Recording::start(living, &mut self.budgets);
        let first = std::mem::take(&mut next.unwritten);
        (self.open, self.changed) = (Some(next), Some(Instant::now()));
        Job::Rotate { last: last.unwrap_or_default(), started: living.time(living.elapsed), first }
    }

    fn take_reports(&mut self, living: &Living) {
        for report in self.folder.reports() {
            match report {
                Report::Failed(error, since) => self.pause(format!("{error:#}"), since),
                Report::Opened(start, path)
                    if self.open.as_ref().is_some_and(|it| it.start == start) =>
                {
                    self.path = Some(path);
                    let why = "recording has resumed; the time between is in no recording";
                    self.end_pause(why, start, living);
                }
                // A slow disk has opened a recording that we have given up since.
                Report::Opened(..) => {}
            }
        }
    }

    fn pause(&mut self, cause: String, since: Millis) {
        if self.paused_since.is_none() {
            self.paused_since = Some(since);
            let why = format!("recording is paused, while alerts and metrics go on: {cause}");
            self.troubles.push(Trouble::new(Trouble::NOT_RECORDED, why));
        }
        (self.open, self.changed, self.failure) = (None, Some(Instant::now()), Some(cause));
        self.path = None;
        self.metrics.recording_paused.set(1);
    }

    fn end_pause(&mut self, why: &str, until: Millis, living: &Living) {
        let Some(since) = self.paused_since.take() else { return };
        self.metrics.recording_paused.set(0);
        let gap = Trouble::new(Trouble::NOT_RECORDED, why);
        self.troubles.push(gap.between(living.time(since), living.time(until)));
    }
}
