//! Prints events on a thread of its own, since their reader may stall for any time.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
        mpsc::{self, Sender},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use bytes::{BufMut, Bytes, BytesMut};
use jiff::Timestamp;

use super::{
    event::{Event, Line, Trouble},
    metrics::Metrics,
};

const MAX_WAITING_BYTES: usize = 4 << 20;
/// At the end, a reader that takes nothing for this long is given up.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Stream {
    lines: Sender<Bytes>,
    thread: JoinHandle<()>,
    waiting_bytes: Arc<AtomicUsize>,
    /// Lines that there was no room for, and that the reader has yet to be told of.
    dropped: u64,
    metrics: Arc<Metrics>,
}

impl Stream {
    pub fn start(metrics: Arc<Metrics>) -> io::Result<Self> {
        Self::writing_to(io::stdout(), metrics)
    }

    fn writing_to(mut out: impl Write + Send + 'static, metrics: Arc<Metrics>) -> io::Result<Self> {
        let ((lines, queue), waiting_bytes) =
            (mpsc::channel::<Bytes>(), Arc::<AtomicUsize>::default());
        let waiting = waiting_bytes.clone();
        let lost = metrics.dropped_lines.clone();
        let thread = thread::Builder::new().name("events".into()).spawn(move || {
            for line in queue {
                match out.write_all(&line).and_then(|()| out.flush()) {
                    Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return,
                    // A file on a full disk may have room again later.
                    Err(_) => lost.inc(),
                    Ok(()) => {}
                }
                waiting.fetch_sub(line.len(), Ordering::Relaxed);
            }
        })?;
        Ok(Self { lines, thread, waiting_bytes, dropped: 0, metrics })
    }

    /// Whether the reader has gone for good.
    pub fn is_closed(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn print(&mut self, line: &Line) {
        self.report_dropped();
        if self.dropped > 0 || self.waiting() > MAX_WAITING_BYTES || !self.send(line) {
            self.dropped += 1;
            self.metrics.dropped_lines.inc();
        }
    }

    /// Once the reader has caught up, tells it how much it has missed.
    pub fn report_dropped(&mut self) {
        if self.dropped > 0 && self.waiting() < MAX_WAITING_BYTES / 2 && !self.is_closed() {
            let why =
                "the reader of this stream stalled, so lines were dropped; the metrics count them";
            let trouble = Trouble::new(Trouble::LINES_LEFT_OUT, why).counted(self.dropped);
            self.metrics.gaps.with_label_values(&[trouble.kind]).inc();
            self.send(&Line::new(&Event::Gap(trouble), Timestamp::now(), None));
            self.dropped = 0;
        }
    }

    /// Waits for the last line, for as long as the reader goes on taking them.
    pub fn finish(mut self) {
        let (mut waiting, mut since) = (self.waiting(), Instant::now());
        while (self.waiting() > 0 || self.dropped > 0)
            && !self.is_closed()
            && since.elapsed() < PATIENCE
        {
            self.report_dropped();
            if self.waiting() != waiting {
                (waiting, since) = (self.waiting(), Instant::now());
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn waiting(&self) -> usize {
        self.waiting_bytes.load(Ordering::Relaxed)
    }

    fn send(&self, line: &Line) -> bool {
        let mut writer = BytesMut::new().writer();
        let is_written = serde_json::to_writer(&mut writer, line).is_ok();
        let mut bytes = writer.into_inner();
        bytes.put_u8(b'\n');
        self.waiting_bytes.fetch_add(bytes.len(), Ordering::Relaxed);
        is_written && self.lines.send(bytes.freeze()).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};

    use super::*;

    #[test]
    fn a_stalled_reader_holds_nothing_up_and_is_told_what_it_missed() {
        let ((reader, writer), metrics) = (io::pipe().unwrap(), Arc::new(Metrics::new().unwrap()));
        let mut stream = Stream::writing_to(writer, metrics.clone()).unwrap();
        let event = Event::Gap(Trouble::new("test", "x".repeat(4000)));
        (0..2000).for_each(|_| stream.print(&Line::new(&event, Timestamp::UNIX_EPOCH, None)));
        let dropped = metrics.dropped_lines.get();
        assert!(dropped > 0);

        let read =
            thread::spawn(|| Vec::from_iter(BufReader::new(reader).lines().map(Result::unwrap)));
        stream.finish();
        let lines = read.join().unwrap();
        let last: serde_json::Value = serde_json::from_str(lines.last().unwrap()).unwrap();
        assert_eq!((&last["kind"], &last["count"]), (&"lines_left_out".into(), &dropped.into()));
        assert_eq!(lines.len() as u64 - 1 + dropped, 2000);
    }
}
