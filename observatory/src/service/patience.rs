//! Waits for a reader or a disk, but never for ever: a process that is killed cannot say what it lost.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use observatory_capture::interrupt;

const POLL_INTERVAL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub(crate) struct Patience {
    /// How long to wait while nothing moves.
    pub stalled: Duration,
    /// How long to wait in all, once a signal has asked us to end.
    pub signalled: Duration,
}

impl Patience {
    /// Waits until `left` says that no work is left, or until this patience runs out.
    pub(crate) async fn wait(self, mut left: impl FnMut() -> usize) {
        let (mut before, mut moved, mut signalled) = (left(), Instant::now(), None);
        while before > 0 && moved.elapsed() < self.stalled {
            if interrupt::received().is_some()
                && signalled.get_or_insert_with(Instant::now).elapsed() > self.signalled
            {
                return;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
            let now = left();
            if now != before {
                (before, moved) = (now, Instant::now());
            }
        }
    }
}

/// Writes a message to standard error, which may have the same stalled reader as the events.
pub(crate) fn warn(message: String) {
    let (done, is_done) = mpsc::channel::<()>();
    let write = move || {
        log::warn!("{message}");
        drop(done);
    };
    if thread::Builder::new().name("message".into()).spawn(write).is_ok() {
        let _ = is_done.recv_timeout(Duration::from_secs(1));
    }
}
