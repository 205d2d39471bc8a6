//! The `kfunc` surface: the host kernel's functions that the watched tasks enter.
//!
//! The kernel's function tracer writes every entry into a private [`instance`]. A [`reader`] thread
//! takes them out, asks the [`timeline`] whose they are, and counts them. It has a thread of its
//! own so that a flood of entries can cost this surface events, but no other.

mod instance;
mod loss;
mod own_work;
mod page;
mod reader;
mod rules;
mod symbols;
mod tally;
mod timeline;

use std::{
    collections::HashMap,
    sync::mpsc::{self, Receiver, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Result, anyhow};
use observatory_core::{
    files::RowId,
    model::{Gap, Row, SandboxId, Surface, Unobserved},
};

use self::{
    instance::Instance,
    loss::Loss,
    reader::{Harvest, Reader, Update},
    symbols::Symbols,
};
use crate::{bpf::Observed, collect::Collector};

pub(crate) use self::instance::Enroller;

/// Past this many rows, new ones keep only their function and phase.
const MAX_ROWS: usize = 250_000;

/// Dropping it ends the tracing and removes the instance.
pub(crate) struct Tracer {
    enroller: Enroller,
    /// The reader stops when its updates do.
    reader: Option<(Sender<Update>, JoinHandle<Result<()>>)>,
    harvests: Receiver<Harvest>,
    ids: HashMap<Row, RowId>,
}

impl Tracer {
    /// How often to call [`exchange`](Self::exchange): the trace is read no further than the last call.
    pub(crate) const PACE: Duration = Duration::from_millis(10);

    /// Starts tracing if it is `wanted` and the kernel allows it, and says which in `observed`.
    /// Call it before the collector follows anybody.
    pub(crate) fn start(
        wanted: bool,
        collector: &Collector,
        observed: &mut Observed,
    ) -> Option<Self> {
        let why = match wanted.then(|| Self::try_start(collector)) {
            Some(Ok(tracer)) => {
                observed.observed.insert(Surface::Kfunc);
                return Some(tracer);
            }
            Some(Err(error)) => {
                log::warn!("going on without --kfuncs: {error:#}");
                format!("{error:#}").into()
            }
            None => "it is watched only with --kfuncs".into(),
        };
        observed.unobserved.push(Unobserved { surface: Surface::Kfunc, part: None, why });
        None
    }

    fn try_start(collector: &Collector) -> Result<Self> {
        let mut instance = Instance::create()?;
        let symbols = Symbols::of_this_kernel()?;
        instance.start()?;
        let (enroller, reader) = (instance.enroller(), Reader::new(instance, symbols)?);
        let ((updates, inbox), (outbox, harvests)) = (mpsc::channel(), mpsc::channel());
        let thread = thread::Builder::new().name("kfuncs".into()).spawn(move || {
            Self::hurry();
            reader.run(&inbox, &outbox)
        })?;
        collector.keep_history();
        Ok(Self { enroller, reader: Some((updates, thread)), harvests, ids: HashMap::new() })
    }

    /// Puts the calling thread ahead of the traced tasks, so that they wait for it rather than fill the buffer.
    pub(crate) fn hurry() {
        let _ = rustix::process::setpriority_process(None, -20);
    }

    pub(crate) fn enroller(&self) -> Enroller {
        self.enroller.clone()
    }

    /// Tells the reader what the collector has learnt, and the collector what has been counted.
    pub(crate) fn exchange(&mut self, collector: &mut Collector) {
        let (history, horizon) = collector.take_history();
        if let Some((updates, _)) = &self.reader {
            // If the reader has failed, `finish` says why.
            let _ = updates.send(Update { history, horizon });
        }
        self.gather(collector);
    }

    /// Counts all that was traced until now, into the collector's next tick.
    pub(crate) fn finish(mut self, collector: &mut Collector) {
        self.exchange(collector);
        if let Err(error) = self.stop() {
            let why = format!("function tracing failed: {error:#}");
            collector.lose(Gap { why: why.into(), ..Loss::Overflow.gap() }, 1);
        }
        self.gather(collector);
    }

    fn stop(&mut self) -> Result<()> {
        let Some((updates, thread)) = self.reader.take() else { return Ok(()) };
        drop(updates);
        thread.join().unwrap_or_else(|_| Err(anyhow!("its reader crashed")))
    }

    fn gather(&mut self, collector: &mut Collector) {
        for Harvest { counts, losses } in self.harvests.try_iter() {
            for (mut row, count) in counts {
                if self.ids.len() >= MAX_ROWS && !self.ids.contains_key(&row) {
                    (row.sandbox, row.role) = (SandboxId::OUTSIDE, Row::OTHER.into());
                    (row.step, row.filtered) = (None, false);
                    collector.lose(Loss::Pooled.gap(), count);
                }
                let sandbox = row.sandbox;
                let id =
                    self.ids.entry(row).or_insert_with_key(|row| collector.define(row.clone()));
                collector.add(sandbox, *id, count);
            }
            for (loss, count) in losses.into_iter().filter(|&(_, count)| count > 0) {
                collector.lose(loss.gap(), count);
            }
        }
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
