//! Writes to standard output and standard error, whose readers may stall for any time.
//!
//! We wait for a reader as long as it likes, unless we are due to end: a job has timed out, or a
//! signal has come. A blocked write cannot be cancelled, so a thread for each stream makes them.

use std::{
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        Mutex, OnceLock,
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::{Duration, Instant},
};

use observatory_capture::{interrupt, lock};
use observatory_common::protocol::Stream;

/// Once we are due to end, a write that has taken this long is given up.
const PATIENCE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

static WRITERS: OnceLock<[Mutex<Writer>; 2]> = OnceLock::new();
static DEADLINE: Mutex<Option<Instant>> = Mutex::new(None);

/// From now on, no write to either stream can keep us from ending.
pub(crate) fn supervise() -> io::Result<()> {
    let writers = [Writer::start(io::stdout())?, Writer::start(io::stderr())?];
    let _ = WRITERS.set(writers.map(Mutex::new));
    Ok(())
}

/// Says when we are due to end, if no signal comes first.
pub(crate) fn set_deadline(deadline: Option<Instant>) {
    *lock(&DEADLINE) = deadline;
}

/// `None` if the streams are not supervised. A write that is given up fails with `TimedOut`.
pub(crate) fn write(stream: Stream, text: &str) -> Option<io::Result<()>> {
    let [output, errors] = WRITERS.get()?;
    let writer = if stream == Stream::Output { output } else { errors };
    Some(lock(writer).write(text))
}

fn is_due_to_end() -> bool {
    let deadline = *lock(&DEADLINE);
    interrupt::received().is_some() || deadline.is_some_and(|deadline| deadline <= Instant::now())
}

struct Writer {
    texts: Sender<String>,
    results: Receiver<io::Result<()>>,
    /// When the write that is under way began.
    busy_since: Option<Instant>,
}

impl Writer {
    fn start(stream: impl AsFd + Send + 'static) -> io::Result<Self> {
        let ((texts, to_write), (done, results)) = (mpsc::channel::<String>(), mpsc::channel());
        thread::Builder::new().name("stream".into()).spawn(move || {
            let mut stream = Unlocked(stream);
            to_write.iter().try_for_each(|text| done.send(stream.write_all(text.as_bytes())))
        })?;
        Ok(Self { texts, results, busy_since: None })
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        // A write that was given up may still be under way.
        self.wait()?;
        self.texts.send(text.to_owned()).map_err(io::Error::other)?;
        self.busy_since = Some(Instant::now());
        self.wait()
    }

    fn wait(&mut self) -> io::Result<()> {
        let Some(since) = self.busy_since else { return Ok(()) };
        loop {
            match self.results.recv_timeout(POLL_INTERVAL) {
                Err(RecvTimeoutError::Timeout) if is_due_to_end() && since.elapsed() > PATIENCE => {
                    let why = "its reader takes no data, so the rest of the output is lost";
                    return Err(io::Error::new(io::ErrorKind::TimedOut, why));
                }
                Err(RecvTimeoutError::Timeout) => {}
                result => {
                    self.busy_since = None;
                    return result.map_err(io::Error::other)?;
                }
            }
        }
    }
}

/// Writes without the standard library's lock, which a blocked write would hold against a panic's
/// message.
struct Unlocked<S>(S);

impl<S: AsFd> Write for Unlocked<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(nix::unistd::write(&self.0, bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
