//! Where a run's records go: into its live footprint, and on to a file and other subscribers.
//!
//! ```text
//! collector ─queue─▶ worker thread ──▶ Live ◀─ views
//!                          └─subscription─▶ writer thread, and any other subscriber
//! ```
//!
//! The worker thread waits for no view, disk or subscriber, so the queue before it fills only when
//! the CPU is short. Then the collector waits, and what the kernel drops meanwhile becomes a gap.

use std::{
    io,
    path::Path,
    sync::{
        Mutex,
        mpsc::{self, SyncSender},
    },
    thread,
};

use anyhow::{Error, Result, anyhow, ensure};
use observatory_core::{
    files::{Record, Trailer},
    footprint::{Live, Run},
    model::{Gap, GapKind, Millis, StackId},
};

use super::{Subscription, file::FileThread, subscription::Publisher};
use crate::sync::lock;

const QUEUED_BATCHES: usize = 64;

/// Work for the worker thread, which does it in the order given.
type Job = Box<dyn FnOnce(&mut Worker) + Send>;

pub(crate) struct Sink {
    jobs: SyncSender<Job>,
    file: Mutex<Option<FileThread>>,
}

/// What the worker thread owns.
struct Worker {
    live: Live,
    file: Option<Publisher>,
    subscribers: Vec<Publisher>,
    keeps_counts: bool,
    /// The first thing that went wrong. The run goes on, so that the sandbox is not disturbed.
    failure: Option<Error>,
}

impl Worker {
    fn take(&mut self, mut records: Vec<Record>) {
        self.file.take_if(|file| !file.send(&records));
        self.subscribers.retain(|subscriber| subscriber.send(&records));
        if !self.keeps_counts {
            records.retain(|it| {
                !matches!(
                    it,
                    Record::Row(_)
                        | Record::Tick(_)
                        | Record::Refusal(_)
                        | Record::Stack { .. }
                        | Record::Confinement { .. }
                        | Record::Gates { .. }
                        | Record::View { .. }
                        | Record::Denial { .. }
                )
            });
        }
        if let Err(error) = self.live.fold(records) {
            self.failure.get_or_insert(error.into());
        }
    }
}

impl Sink {
    pub(crate) fn start(live: Live) -> io::Result<Self> {
        let (jobs, queue) = mpsc::sync_channel::<Job>(QUEUED_BATCHES);
        let mut worker =
            Worker { live, file: None, subscribers: Vec::new(), keeps_counts: true, failure: None };
        let work = move || queue.into_iter().for_each(|job| job(&mut worker));
        thread::Builder::new().name("sink".into()).spawn(work)?;
        Ok(Self { jobs, file: Mutex::default() })
    }

    /// Queues records, and returns at once.
    pub(crate) fn take(&self, records: Vec<Record>) {
        if !records.is_empty() {
            self.tell(|worker| worker.take(records));
        }
    }

    /// Lets the live run free these stacks of filters. No later record may name them.
    pub(crate) fn release_stacks(&self, stacks: Vec<StackId>) {
        if !stacks.is_empty() {
            self.tell(|worker| worker.live.release_stacks(stacks));
        }
    }

    /// From now on, only subscribers get rows, counts, refusals, confinement and gates.
    pub(crate) fn leave_out_counts(&self) {
        self.tell(|worker| worker.keeps_counts = false);
    }

    /// Returns once all that was taken shows in the live run.
    pub(crate) fn settle(&self) {
        let _ = self.ask(|_| ());
    }

    /// Makes [`Self::finish`] fail.
    pub(crate) fn fail(&self, error: Error) {
        self.tell(|worker| _ = worker.failure.get_or_insert(error));
    }

    pub(crate) fn subscribe(&self) -> Result<Subscription> {
        self.ask(|worker| {
            let (publisher, subscription) = worker.live.read(Publisher::start);
            worker.subscribers.push(publisher);
            subscription
        })
    }

    /// Starts a file with all that is known so far.
    pub(crate) fn open(&self, path: &Path, append: bool) -> Result<()> {
        ensure!(!self.is_recording(), "a recording is being written already; stop it first");
        if let Err(earlier) = self.close(Vec::new()) {
            self.fail(earlier);
        }
        let records = self.ask(|worker| {
            let (publisher, subscription) = worker.live.read(Publisher::start);
            worker.file = Some(publisher);
            subscription
        })?;
        *lock(&self.file) = Some(FileThread::start(path, append, records)?);
        Ok(())
    }

    pub(crate) fn is_recording(&self) -> bool {
        lock(&self.file).as_ref().is_some_and(FileThread::is_writing)
    }

    /// Ends the file while the run goes on.
    pub(crate) fn close_early(&self, at: Millis) -> Result<()> {
        let gap =
            Gap::new(GapKind::Interrupted, "the recording was stopped while the target still ran");
        self.close(vec![Record::Gap(gap), Record::Trailer(Trailer { at, status: None })])
    }

    pub(crate) fn finish(&self, trailer: Trailer) -> Result<Run> {
        let run = self.ask(|worker| {
            worker.take(vec![Record::Trailer(trailer)]);
            worker.subscribers.clear();
            worker.failure.take().map_or_else(|| Ok(worker.live.read(Run::clone)), Err)
        });
        self.close(Vec::new()).and(run?)
    }

    /// Ends the file, if there is one, with records that go nowhere else.
    fn close(&self, last: Vec<Record>) -> Result<()> {
        self.tell(move |worker| _ = worker.file.take().map(|file| file.send(&last)));
        let file = lock(&self.file).take();
        file.map_or(Ok(()), FileThread::join)
    }

    fn tell(&self, job: impl FnOnce(&mut Worker) + Send + 'static) {
        // Only a panic ends the thread early, and `ask` reports that.
        let _ = self.jobs.send(Box::new(job));
    }

    fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = mpsc::channel();
        self.tell(move |worker| _ = reply.send(job(worker)));
        answer.recv().map_err(|_| anyhow!("the recorder crashed; please report the message above"))
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        let _ = self.close(Vec::new());
    }
}

#[cfg(test)]
mod tests;
