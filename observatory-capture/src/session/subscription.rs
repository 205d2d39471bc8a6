//! Hands a run's records to another thread as they come, without ever waiting for that thread.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
    mpsc::{self, Receiver, Sender},
};

use observatory_core::{
    files::Record,
    footprint::{Numbering, Run},
};

/// The most records that may wait for one subscriber: some 50 MB.
const MAX_BACKLOG: usize = 250_000;
/// This many of a tick's entries take the memory of one record.
const ENTRIES_PER_RECORD: usize = 10;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("more than {MAX_BACKLOG} records were waiting")]
pub struct FellBehind;

/// A run's records in batches, which together read as a file of their own: the header, all that was
/// known at the start, and then each record as it comes. They end after the trailer.
///
/// A subscriber that is too slow gets what was waiting, then [`FellBehind`], and then nothing more.
/// No record is ever missing from the middle. To go on, subscribe again.
pub struct Subscription {
    batches: Receiver<Result<Batch, FellBehind>>,
    backlog: Arc<AtomicUsize>,
}

struct Batch {
    records: Vec<Record>,
    /// Its share of the backlog.
    weight: usize,
}

impl Subscription {
    /// The next batch, if one is waiting. Unlike [`Iterator::next`], it never blocks.
    pub fn try_next(&mut self) -> Option<Result<Vec<Record>, FellBehind>> {
        Some(self.batches.try_recv().ok()?.map(|batch| self.unpack(batch)))
    }

    fn unpack(&self, batch: Batch) -> Vec<Record> {
        self.backlog.fetch_sub(batch.weight, Ordering::Relaxed);
        batch.records
    }
}

impl Iterator for Subscription {
    type Item = Result<Vec<Record>, FellBehind>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.batches.recv().ok()?.map(|batch| self.unpack(batch)))
    }
}

/// The sending end of a [`Subscription`].
pub(super) struct Publisher {
    batches: Sender<Result<Batch, FellBehind>>,
    backlog: Arc<AtomicUsize>,
    /// The subscriber never hears of the rows that the run had pooled before it came.
    numbering: Numbering,
}

impl Publisher {
    pub(crate) fn start(run: &Run) -> (Self, Subscription) {
        let ((sender, batches), backlog) = (mpsc::channel(), Arc::<AtomicUsize>::default());
        let _ = sender.send(Ok(Batch { records: run.unfold(), weight: 0 }));
        let subscription = Subscription { batches, backlog: backlog.clone() };
        (Self { batches: sender, backlog, numbering: run.numbering().clone() }, subscription)
    }

    /// False if the subscriber has gone or fallen behind. The publisher must then be dropped.
    pub(crate) fn send(&self, records: &[Record]) -> bool {
        if self.backlog.load(Ordering::Relaxed) > MAX_BACKLOG {
            let _ = self.batches.send(Err(FellBehind));
            return false;
        }
        let mut batch = Batch { records: records.to_vec(), weight: records.len() };
        for record in &mut batch.records {
            let entries = match record {
                Record::Tick(tick) => {
                    self.numbering.renumber(tick);
                    tick.counts.len() + tick.latencies.len()
                }
                // An instruction has half the size of an entry.
                Record::Stack { filters, .. } => filters.instructions() / 2,
                _ => 0,
            };
            batch.weight += entries / ENTRIES_PER_RECORD;
        }
        self.backlog.fetch_add(batch.weight, Ordering::Relaxed);
        self.batches.send(Ok(batch)).is_ok()
    }
}
