//! Keeps the gauges of sandboxes by risk and by open interface.
//!
//! A guest can load a filter that takes a long time to analyse, so that is done on a thread of its own.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    io,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use observatory_core::{files::Record, footprint::Run, model::SandboxId};
use prometheus::IntGauge;

use super::{living::Living, metrics::Metrics};

/// A sandbox is judged this long after a change. Most that are briefer would be gone before a scrape.
const DELAY: Duration = Duration::from_secs(1);
const MOST_AT_ONCE: usize = 32;

#[derive(Default)]
struct Counted {
    /// It is 1 in each of these.
    gauges: Vec<IntGauge>,
    is_due: bool,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.gauges.iter().for_each(IntGauge::dec);
    }
}

pub(crate) struct Gauges {
    metrics: Arc<Metrics>,
    sandboxes: HashMap<SandboxId, Counted>,
    /// Each sandbox is here once at most, so one that keeps changing takes only its turn.
    due: VecDeque<(Instant, SandboxId)>,
    jobs: Sender<(SandboxId, Run)>,
    /// The risky interfaces that are open.
    results: Receiver<(SandboxId, BTreeSet<&'static str>)>,
    pending: usize,
}

impl Gauges {
    pub(crate) fn start(metrics: Arc<Metrics>) -> io::Result<Self> {
        let ((jobs, queue), (done, results)) = (mpsc::channel::<(_, Run)>(), mpsc::channel());
        thread::Builder::new().name("gauges".into()).spawn(move || {
            queue.into_iter().try_for_each(|(id, run)| done.send((id, run.open_risky_interfaces())))
        })?;
        Ok(Self {
            metrics,
            sandboxes: HashMap::new(),
            due: VecDeque::new(),
            jobs,
            results,
            pending: 0,
        })
    }

    pub(crate) fn notice(&mut self, record: &Record, living: &Living) {
        match *record {
            Record::Confinement { sandbox, .. } | Record::Gates { sandbox, .. }
                if living.description(sandbox).is_some() =>
            {
                self.mark_due(sandbox);
            }
            Record::Kernel(_) => living.run.sandboxes.keys().for_each(|&id| self.mark_due(id)),
            Record::SandboxEnd { sandbox, .. } => drop(self.sandboxes.remove(&sandbox)),
            _ => {}
        }
    }

    fn mark_due(&mut self, id: SandboxId) {
        if !std::mem::replace(&mut self.sandboxes.entry(id).or_default().is_due, true) {
            self.due.push_back((Instant::now() + DELAY, id));
        }
    }

    pub(crate) fn maintain(&mut self, living: &Living) {
        let Metrics { with_open_interface, with_risk, .. } = &*self.metrics;
        for (id, open) in self.results.try_iter() {
            self.pending -= 1;
            let Some(counted) = self.sandboxes.get_mut(&id) else { continue };
            let risks = living
                .run
                .risks(id)
                .into_iter()
                .map(|it| with_risk.with_label_values(&[it.name()]));
            let open = open.into_iter().map(|name| with_open_interface.with_label_values(&[name]));
            let gauges = risks.chain(open).inspect(IntGauge::inc).collect();
            *counted = Counted { gauges, is_due: counted.is_due };
        }
        while self.pending < MOST_AT_ONCE
            && let Some(&(_, id)) = self.due.front().filter(|(at, _)| *at <= Instant::now())
        {
            self.due.pop_front();
            if let Some((counted, run)) =
                self.sandboxes.get_mut(&id).zip(living.confinement_alone(id))
            {
                counted.is_due = false;
                self.pending += usize::from(self.jobs.send((id, run)).is_ok());
            }
        }
    }
}
