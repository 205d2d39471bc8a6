//! Cuts one endless run into recordings. Each is a run of its own that describes the sandboxes it found
//! running, and holds only the counts of its own time, so the files add up exactly.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use observatory_core::{
    files::recording::{Record, RowId, Tick, Trailer},
    model::{
        Gap, GapKind, Header, Millis, Phase, Row, RunId, SandboxId, StackId, TaskChange, TaskEvent,
    },
};

use super::{
    event::Trouble,
    folder::{Folder, Report},
    living::{Living, stacks_of},
    metrics::Metrics,
};

/// How soon a paused recording is tried again.
const RETRY: Duration = Duration::from_secs(2);
const SHORTEST: Duration = Duration::from_secs(1);

pub struct Recordings {
    pub folder: Folder,
    /// `None` while recording is paused.
    open: Option<Recording>,
    /// When the last recording was started, or given up.
    changed: Option<Instant>,
    paused_since: Option<Timestamp>,
    metrics: Arc<Metrics>,
}

impl Recordings {
    pub fn new(folder: Folder, metrics: Arc<Metrics>) -> Self {
        Self { folder, open: None, changed: None, paused_since: None, metrics }
    }

    pub fn write(&mut self, record: Record, living: &Living) {
        if let Some(open) = &mut self.open {
            open.add(record, living);
        }
    }

    /// Hands records to the disk, and starts the next recording when that is due.
    pub fn maintain(&mut self, living: &Living) -> Vec<Trouble> {
        let reports = self.folder.reports();
        let mut troubles =
            Vec::from_iter(reports.into_iter().filter_map(|it| self.take_report(it)));
        let (retention, age) =
            (self.folder.retention, self.changed.map_or(Duration::MAX, |it| it.elapsed()));
        let is_due = match &self.open {
            // A recording is named after its first tick, so each must have one of its own.
            Some(open) if age < SHORTEST || open.start == living.elapsed => false,
            Some(_) => {
                age >= retention.rotate.min(retention.keep)
                    || self.folder.bytes_written() >= retention.bytes_per_file()
            }
            None => age >= RETRY,
        };
        let is_taken = match &mut self.open {
            _ if is_due => self.rotate(living),
            Some(open) if !open.unwritten.is_empty() => {
                self.folder.write(std::mem::take(&mut open.unwritten))
            }
            _ => true,
        };
        if !is_taken {
            troubles.extend(self.pause("the disk is too slow to keep up"));
        }
        troubles
    }

    pub fn finish(self) -> Vec<Trouble> {
        let is_taken = self.open.is_none_or(|open| self.folder.write(open.unwritten));
        let failures = self.folder.close().into_iter().filter_map(|report| match report {
            Report::Failed(error) => Some(format!("{error:#}")),
            Report::Opened => None,
        });
        let slow = (!is_taken).then(|| "the disk is too slow to keep up".to_owned());
        let trouble = |why| {
            Trouble::new(Trouble::NOT_RECORDED, format!("the last recording ends early: {why}"))
        };
        failures.chain(slow).map(trouble).collect()
    }

    fn rotate(&mut self, living: &Living) -> bool {
        let last = self.open.take().map(|open| open.close(living)).unwrap_or_default();
        let mut next = Recording::start(living);
        let first = std::mem::take(&mut next.unwritten);
        (self.open, self.changed) = (Some(next), Some(Instant::now()));
        self.folder.rotate(last, living.time(living.elapsed), first)
    }

    fn take_report(&mut self, report: Report) -> Option<Trouble> {
        match report {
            Report::Failed(error) => self.pause(&format!("{error:#}")),
            Report::Opened => {
                let since = self.paused_since.take()?;
                self.metrics.recording_paused.set(0);
                let why = "recording has resumed; the time between is in no recording";
                Some(Trouble::new(Trouble::NOT_RECORDED, why).between(since, Timestamp::now()))
            }
        }
    }

    fn pause(&mut self, cause: &str) -> Option<Trouble> {
        (self.open, self.changed) = (None, Some(Instant::now()));
        self.metrics.recording_paused.set(1);
        let is_news = self.paused_since.is_none();
        self.paused_since.get_or_insert_with(Timestamp::now);
        let why = format!("recording is paused, while alerts and metrics go on: {cause}");
        is_news.then(|| Trouble::new(Trouble::NOT_RECORDED, why))
    }
}

/// One file. Its times count from its own start, and it defines rows and filters when it needs them.
struct Recording {
    start: Millis,
    /// The file's own id for each row of the run, in the order of the run's ids.
    rows: Vec<(RowId, RowId)>,
    next_row: u32,
    stacks: HashSet<StackId>,
    unwritten: Vec<Record>,
}

impl Recording {
    fn start(living: &Living) -> Self {
        let (start, (rows, stacks)) = (living.elapsed, Default::default());
        let header =
            Header { run: RunId::random(), started: living.time(start), ..living.header.clone() };
        let mut file =
            Self { start, rows, next_row: 0, stacks, unwritten: vec![Record::Header(header)] };
        let described = living.sandboxes.values().filter_map(|it| it.description.clone());
        for record in described.map(Record::Sandbox).chain(living.latest.iter().cloned()) {
            file.add(record, living);
        }
        for sandbox in living.sandboxes.values() {
            let found = |task: &TaskEvent| {
                Record::Task(TaskEvent { change: TaskChange::Found, ..task.clone() })
            };
            for record in sandbox.tasks.values().map(found).chain(sandbox.latest.iter().cloned()) {
                file.add(record, living);
            }
        }
        let why = "the sandbox was already running when this file began";
        file.add_gap_of_each(living, GapKind::LateAttach, Phase::Setup, why);
        // It has the writer flush, so that the file holds all of this before it gets its name.
        file.unwritten.push(Record::Tick(Tick::default()));
        file
    }

    /// The last records of a file that another will follow.
    fn close(mut self, living: &Living) -> Vec<Record> {
        let why = "the sandbox was still running when this file ended";
        self.add_gap_of_each(living, GapKind::Interrupted, Phase::Teardown, why);
        self.unwritten
            .push(Record::Trailer(Trailer { at: self.since(living.elapsed), status: None }));
        self.unwritten
    }

    fn add_gap_of_each(&mut self, living: &Living, kind: GapKind, phase: Phase, why: &str) {
        let gap = Gap { phase: Some(phase), ..Gap::new(kind, why) };
        let of = |&id: &SandboxId| Record::Gap(Gap { sandbox: Some(id), ..gap.clone() });
        self.unwritten.extend(living.sandboxes.keys().map(of));
    }

    fn since(&self, at: Millis) -> Millis {
        Millis(at.0.saturating_sub(self.start.0))
    }

    fn add(&mut self, mut record: Record, living: &Living) {
        match &mut record {
            Record::Row(_) | Record::Stack { .. } => return,
            Record::Tick(tick) => {
                // A call in flight would count as unfinished here, and again in the file where it returns.
                tick.in_flight = None;
                self.renumber(tick, living);
            }
            Record::Trailer(trailer) => {
                let mut last = Tick {
                    at: trailer.at,
                    in_flight: Some(living.in_flight.clone()),
                    ..Tick::default()
                };
                self.renumber(&mut last, living);
                self.unwritten.push(Record::Tick(last));
                trailer.at = self.since(trailer.at);
            }
            Record::Sandbox(sandbox) => sandbox.started = sandbox.started.map(|at| self.since(at)),
            Record::SandboxEnd { at, .. } => {
                *at = self.since(*at);
                // Rows of ended sandboxes are dropped in bulk, once they are half of all.
                if self.rows.len() > 2 * living.row_count() {
                    self.rows.retain(|&(id, _)| living.row(id).is_some());
                }
            }
            Record::Phase(mark) => mark.at = self.since(mark.at),
            Record::Task(event) => event.at = self.since(event.at),
            Record::Refusal(refusal) => refusal.at = self.since(refusal.at),
            _ => {}
        }
        for id in stacks_of(std::slice::from_ref(&record)) {
            if let Some(filters) = living.stack(id).filter(|_| self.stacks.insert(id)) {
                self.unwritten.push(Record::Stack { id, filters: filters.clone() });
            }
        }
        self.unwritten.push(record);
    }

    fn renumber(&mut self, tick: &mut Tick, living: &Living) {
        tick.at = self.since(tick.at);
        tick.renumber(|id| self.own_id(id, living));
    }

    fn own_id(&mut self, id: RowId, living: &Living) -> Option<RowId> {
        let place = match self.rows.binary_search_by_key(&id, |it| it.0) {
            Ok(known) => return Some(self.rows[known].1),
            Err(place) => place,
        };
        let ((sandbox, row), own) = (living.row(id)?, RowId(self.next_row));
        self.unwritten.push(Record::Row(Row { sandbox, ..row.clone() }));
        self.rows.insert(place, (id, own));
        self.next_row += 1;
        Some(own)
    }
}
