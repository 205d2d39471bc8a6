//! The thread that reads the trace. It goes no further than the collector has, so that it knows of
//! every change of role and phase before it meets the entries that follow it.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::File,
    sync::mpsc::{Receiver, Sender},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use observatory_common::kernel::Change;
use observatory_core::model::Row;

use super::{
    instance::Instance,
    loss::Loss,
    own_work::OwnWorkFilter,
    page::{FunctionCall, Trace},
    symbols::Symbols,
    tally::Tally,
    timeline::Timeline,
};
use crate::{
    bpf::Clock,
    collect::{HistoryChange, HistoryEntry},
};

/// A busy task enters thousands of different functions, so counts go out less often than ticks.
const HARVEST_PAUSE: Duration = Duration::from_secs(1);
/// A report is timed a little before it can be read, so the reader keeps this far behind.
const MARGIN_NANOS: u64 = 2_000_000;

pub(crate) struct Update {
    pub history: Vec<HistoryEntry>,
    /// No entry before this is still to come.
    pub horizon: u64,
}

#[derive(Default)]
pub(crate) struct Harvest {
    pub counts: Vec<(Row, u64)>,
    pub losses: BTreeMap<Loss, u64>,
}

/// The traces must be closed before the instance goes, so the order of the fields matters.
pub(crate) struct Reader {
    cpus: Vec<(Trace<File>, OwnWorkFilter)>,
    instance: Instance,
    symbols: Symbols,
    /// Entries that the trace has not come to yet.
    history: Vec<HistoryEntry>,
    timeline: Timeline,
    tally: Tally,
    losses: BTreeMap<Loss, u64>,
    overflow_told: u64,
    /// When we last changed the list of traced tasks. One born before then may not be in it.
    listed_at: u64,
}

impl Reader {
    /// Fails unless the instance's trial call is in the trace, under the right task and name.
    pub(crate) fn new(instance: Instance, symbols: Symbols) -> Result<Self> {
        let pipes = instance.pipes()?.into_iter();
        let mut reader = Self {
            cpus: pipes.map(|pipe| (Trace::new(pipe), OwnWorkFilter::default())).collect(),
            instance,
            symbols,
            history: Vec::new(),
            timeline: Timeline::default(),
            tally: Tally::default(),
            losses: BTreeMap::new(),
            overflow_told: 0,
            listed_at: 0,
        };
        for (trace, _) in &mut reader.cpus {
            trace.advance()?;
            while let Some(entry) = trace.next.filter(|it| it.tid == reader.instance.trial_tid()) {
                if is_syscall(&mut reader.symbols, &entry, "_sys_getppid") {
                    return Ok(reader);
                }
                trace.advance()?;
            }
        }
        bail!("the function tracer started, but did not see a trial call; it may be restricted")
    }

    /// Runs until the updates end.
    pub(crate) fn run(
        mut self,
        updates: &Receiver<Update>,
        harvests: &Sender<Harvest>,
    ) -> Result<()> {
        let (mut horizon, mut harvested) = (0, Instant::now());
        while let Ok(first) = updates.recv() {
            let mut news = Vec::new();
            for update in [first].into_iter().chain(updates.try_iter()) {
                news.extend(update.history);
                horizon = update.horizon;
            }
            self.follow_latecomers(&news)?;
            self.history.extend(news);
            self.read_until(horizon.saturating_sub(MARGIN_NANOS))?;
            if harvested.elapsed() >= HARVEST_PAUSE {
                harvested = Instant::now();
                let _ = harvests.send(self.harvest()?);
            }
        }
        self.read_until(horizon)?;
        let _ = harvests.send(self.harvest()?);
        Ok(())
    }

    /// Adds the tasks that were found running, those born before the tracer had their parent, and
    /// the kernel's workers, which are born past the tracepoint by which it follows forks.
    fn follow_latecomers(&mut self, news: &[HistoryEntry]) -> Result<()> {
        let mut doubtful = BTreeSet::new();
        for HistoryEntry { time, shift } in news {
            let HistoryChange::Task(task) = shift else { continue };
            if task.change == Change::EXIT {
                doubtful.remove(&task.tid);
            } else if task.change == Change::FOUND || task.is_worker || *time < self.listed_at {
                doubtful.insert(task.tid);
            }
        }
        let followed =
            if doubtful.is_empty() { HashSet::new() } else { self.instance.followed()? };
        let missing = Vec::from_iter(doubtful.into_iter().filter(|tid| !followed.contains(tid)));
        if !missing.is_empty() {
            self.instance.follow(&missing)?;
            self.listed_at = Clock::kernel_time() + MARGIN_NANOS;
            self.lose(Loss::Late, missing.len() as u64);
        }
        Ok(())
    }

    fn read_until(&mut self, horizon: u64) -> Result<()> {
        for (trace, _) in self.cpus.iter_mut().filter(|(trace, _)| trace.next.is_none()) {
            trace.advance()?;
        }
        self.history.sort_by_key(|entry| entry.time);
        let later = self.history.split_off(self.history.partition_point(|it| it.time <= horizon));
        for entry in std::mem::replace(&mut self.history, later) {
            self.count_until(entry.time)?;
            self.timeline.apply(entry.shift);
        }
        self.count_until(horizon)
    }

    /// Counts the entries up to `end`. No role or phase changes before then.
    fn count_until(&mut self, end: u64) -> Result<()> {
        loop {
            let next = |cpu: usize| Some((self.cpus[cpu].0.next?.time, cpu));
            let waiting = || (0..self.cpus.len()).filter_map(next).filter(|&(time, _)| time <= end);
            let Some((_, cpu)) = waiting().min() else { return Ok(()) };
            // The order among CPUs matters only for finding where a held command's footprint begins.
            let rival = self.timeline.held.and_then(|_| waiting().filter(|it| it.1 != cpu).min());
            self.count_cpu(cpu, rival.map_or(end, |(time, _)| time))?;
        }
    }

    fn count_cpu(&mut self, cpu: usize, end: u64) -> Result<()> {
        let (mut tid, mut is_ours) = (None, false);
        while let Some(entry) = self.cpus[cpu].0.next
            && entry.time <= end
        {
            if tid != Some(entry.tid) {
                tid = Some(entry.tid);
                let context = self.timeline.traced(entry.tid);
                is_ours = context.map(|context| self.tally.switch_to(context)).is_some();
            }
            if is_ours {
                self.count(cpu, &entry);
            } else if entry.tid != self.instance.trial_tid() {
                self.lose(Loss::UnknownTask, 1);
            }
            self.cpus[cpu].0.advance()?;
        }
        Ok(())
    }

    fn count(&mut self, cpu: usize, entry: &FunctionCall) {
        if self.timeline.held == Some(entry.tid) {
            if !is_syscall(&mut self.symbols, entry, "_sys_execve") {
                return;
            }
            self.timeline.held = None;
        }
        let Some(entered) = self.symbols.entered(entry.function) else {
            return self.lose(Loss::UnknownFunction, 1);
        };
        if self.cpus[cpu].1.is_own_work(entry.tid, entered, self.symbols.holding(entry.caller)) {
            self.tally.count(entered.function);
        }
    }

    fn lose(&mut self, loss: Loss, count: u64) {
        *self.losses.entry(loss).or_default() += count;
    }

    fn harvest(&mut self) -> Result<Harvest> {
        let (overflow, untraced) =
            (self.instance.lost()?, std::mem::take(&mut self.timeline.untraced));
        self.lose(Loss::Overflow, overflow.saturating_sub(self.overflow_told));
        self.overflow_told = overflow;
        // After an overflow, a task with no entries proves nothing more.
        self.lose(Loss::Untraced, if overflow == 0 { untraced } else { 0 });
        let counts = self.tally.take(&self.symbols);
        Ok(Harvest { counts, losses: std::mem::take(&mut self.losses) })
    }
}

/// A syscall's function has one of several prefixes, such as `__x64` and `__do`.
fn is_syscall(symbols: &mut Symbols, entry: &FunctionCall, ending: &str) -> bool {
    let place = symbols.holding(entry.function);
    place.is_some_and(|place| symbols.describe(place.function).0.ends_with(ending))
}
