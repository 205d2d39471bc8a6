//! Prints events on a thread of its own, since their reader may stall, and their disk may be full, for
//! any time. Lines wait meanwhile, and each line that cannot wait is counted.

mod output;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fs::File,
    io::{self, ErrorKind},
    os::fd::AsFd,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering},
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use bytes::Bytes;
use jiff::Timestamp;
use observatory_capture::lock;
use observatory_core::model::SandboxId;

use self::output::Output;
use super::{
    event::{Event, EventLine, Named, Trouble},
    metrics::Metrics,
    patience::Patience,
};

/// Until this much waits, any line may join it.
const SHARED_BYTES: usize = 4 << 20;
/// After that, a sandbox may add a line only while less than this much of its own waits.
const BYTES_PER_SANDBOX: usize = 64 << 10;
const MAX_BYTES: usize = 16 << 20;
/// Past this many, the dropped lines of further sandboxes are counted for the host.
const MAX_LOSERS: usize = 1000;
/// How soon a write that failed is tried again.
const RETRY: Duration = Duration::from_millis(100);
const PATIENCE: Patience =
    Patience { stalled: Duration::from_secs(10), signalled: Duration::from_secs(2) };
/// At the end, an output that gives errors is tried for only this long.
const LAST_TRIES: Duration = Duration::from_millis(500);

/// Whom a line is about. `None` is the host.
type Owner = Option<SandboxId>;

struct Waiting {
    owner: Owner,
    bytes: usize,
    /// False for a line that only says how many others were dropped.
    is_event: bool,
}

/// Lines that there was no room for, and that the reader has yet to be told of.
struct Dropped {
    sandbox: Option<Named>,
    lines: u64,
    from: Timestamp,
    to: Timestamp,
}

#[derive(Default)]
struct Shared {
    /// The lines that went out since [`Stream::forget_written`] last looked.
    written: AtomicUsize,
    /// Why the last write failed, if it did.
    failure: Mutex<Option<String>>,
    must_stop: AtomicBool,
}

pub(crate) struct Stream {
    lines: Sender<Bytes>,
    thread: JoinHandle<()>,
    shared: Arc<Shared>,
    waiting: VecDeque<Waiting>,
    bytes: usize,
    bytes_of: HashMap<Owner, usize>,
    dropped: BTreeMap<Owner, Dropped>,
    metrics: Arc<Metrics>,
}

impl Stream {
    pub(crate) fn start(metrics: Arc<Metrics>) -> io::Result<Self> {
        // Not through `Stdout`, whose buffer would hide how much of a line has gone out.
        Self::writing_to(io::stdout().as_fd().try_clone_to_owned()?.into(), metrics)
    }

    fn writing_to(file: File, metrics: Arc<Metrics>) -> io::Result<Self> {
        let (output, shared) = (Output::new(file)?, Arc::<Shared>::default());
        let (lines, queue) = mpsc::channel();
        let thread = thread::Builder::new().name("events".into()).spawn({
            let shared = shared.clone();
            move || write_all(&queue, output, &shared)
        })?;
        Ok(Self {
            lines,
            thread,
            shared,
            waiting: VecDeque::new(),
            bytes: 0,
            bytes_of: HashMap::new(),
            dropped: BTreeMap::new(),
            metrics,
        })
    }

    /// Whether the reader has gone for good.
    pub(crate) fn is_closed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Whether lines wait that would be lost if we were killed now.
    pub(crate) fn is_behind(&self) -> bool {
        !self.waiting.is_empty() && !self.is_closed()
    }

    pub(crate) fn print(&mut self, event: &Event, time: Timestamp, sandbox: Option<Named>) {
        self.maintain();
        let owner = sandbox.as_ref().map(|it| it.id);
        let is_modest = self.bytes_of.get(&owner).is_none_or(|&own| own < BYTES_PER_SANDBOX);
        let limit = if is_modest { MAX_BYTES } else { SHARED_BYTES };
        if self.bytes < limit && !self.is_closed() {
            return self.send(owner, &EventLine::new(event, time, sandbox), true);
        }
        self.metrics.dropped_lines.inc();
        let has_room = self.dropped.len() < MAX_LOSERS || self.dropped.contains_key(&owner);
        let (owner, sandbox) = if has_room { (owner, sandbox) } else { (None, None) };
        let none = Dropped { sandbox, lines: 0, from: time, to: time };
        let dropped = self.dropped.entry(owner).or_insert(none);
        dropped.lines += 1;
        (dropped.from, dropped.to) = (dropped.from.min(time), dropped.to.max(time));
    }

    /// Once the reader has caught up, tells it how much it has missed.
    pub(crate) fn maintain(&mut self) {
        self.forget_written();
        if self.bytes < SHARED_BYTES / 2 && !self.is_closed() {
            self.report_dropped();
        }
    }

    /// Waits for the last line. If any line of the whole run was lost, says how many and why.
    pub(crate) async fn finish(mut self) -> Option<String> {
        self.report_dropped();
        let started = Instant::now();
        let left = || {
            self.forget_written();
            let is_failing = lock(&self.shared.failure).is_some() && started.elapsed() > LAST_TRIES;
            if self.is_closed() || is_failing { 0 } else { self.waiting.len() }
        };
        PATIENCE.wait(left).await;
        // The count is exact only once the thread writes no more.
        self.shared.must_stop.store(true, Ordering::Relaxed);
        let left = || {
            self.forget_written();
            usize::from(self.is_behind())
        };
        Patience { stalled: LAST_TRIES, signalled: LAST_TRIES }.wait(left).await;
        self.forget_written();

        let unwritten = self.waiting.iter().filter(|line| line.is_event).count();
        let lost = self.metrics.dropped_lines.get() + unwritten as u64;
        let failure = lock(&self.shared.failure).take();
        let cause = failure.as_deref().unwrap_or("its reader stalled, or its disk was full");
        (lost > 0).then(|| format!("lost {lost} of the events for standard output: {cause}"))
    }

    fn report_dropped(&mut self) {
        for (owner, Dropped { sandbox, lines, from, to }) in std::mem::take(&mut self.dropped) {
            let why = "lines were dropped, because their reader stalled or their disk was full";
            let gap = Trouble::new(Trouble::LINES_LEFT_OUT, why).counted(lines).between(from, to);
            self.metrics.gaps.with_label_values(&[gap.kind]).inc();
            self.send(owner, &EventLine::new(&Event::Gap(gap), Timestamp::now(), sandbox), false);
        }
    }

    fn send(&mut self, owner: Owner, line: &EventLine, is_event: bool) {
        let mut text = serde_json::to_vec(line).expect("an event has only text for its keys");
        text.push(b'\n');
        self.bytes += text.len();
        *self.bytes_of.entry(owner).or_default() += text.len();
        self.waiting.push_back(Waiting { owner, bytes: text.len(), is_event });
        // If the thread has ended, the line stays among those that wait, and is counted at the end.
        let _ = self.lines.send(text.into_boxed_slice().into());
    }

    fn forget_written(&mut self) {
        let written = self.shared.written.swap(0, Ordering::Relaxed);
        for Waiting { owner, bytes, .. } in self.waiting.drain(..written) {
            self.bytes -= bytes;
            let own = self.bytes_of.remove(&owner).unwrap_or(bytes) - bytes;
            self.bytes_of.extend((own > 0).then_some((owner, own)));
        }
        self.metrics.waiting_lines.set(self.waiting.len().try_into().unwrap_or(i64::MAX));
    }
}

/// Tries each line until it is out, the reader has gone, or we are told to stop.
fn write_all(lines: &Receiver<Bytes>, mut output: Output, shared: &Shared) {
    for line in lines {
        loop {
            if shared.must_stop.load(Ordering::Relaxed) {
                return;
            }
            let Err(error) = output.write_line(&line) else { break };
            if error.kind() == ErrorKind::WouldBlock {
                continue;
            }
            *lock(&shared.failure) = Some(error.to_string());
            if matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) {
                return;
            }
            thread::sleep(RETRY);
        }
        *lock(&shared.failure) = None;
        shared.written.fetch_add(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader},
        os::fd::OwnedFd,
    };

    use serde_json::Value;

    use super::*;

    #[test]
    fn behind_a_stalled_reader_a_flood_loses_only_its_own_lines_and_they_are_counted() {
        let ((reader, writer), metrics) = (io::pipe().unwrap(), Arc::new(Metrics::new().unwrap()));
        let mut stream = Stream::writing_to(OwnedFd::from(writer).into(), metrics).unwrap();
        let event = Event::Gap(Trouble::new("test", "x".repeat(3000)));
        for id in [1; 2000].into_iter().chain(2..102) {
            stream.print(
                &event,
                Timestamp::UNIX_EPOCH,
                Some(Named::new(SandboxId(id), None, Vec::new())),
            );
        }

        let parse = |line: io::Result<String>| serde_json::from_str(&line.unwrap()).unwrap();
        let read = thread::spawn(move || Vec::from_iter(BufReader::new(reader).lines().map(parse)));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let loss = runtime.block_on(stream.finish()).unwrap();
        let mut lines: Vec<Value> = read.join().unwrap();
        let gap = lines.pop().unwrap();
        assert!(gap["kind"] == "lines_left_out" && gap["sandbox"]["id"] == 1, "{gap}");
        let floods = lines.iter().filter(|line| line["sandbox"]["id"] == 1).count();
        assert_eq!((lines.len() - floods, &gap["count"]), (100, &(2000 - floods).into()));
        assert!(loss.starts_with(&format!("lost {} ", gap["count"])), "{loss}");
    }
}
