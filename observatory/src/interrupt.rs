//! Turns the signals that ask a process to end into a flag, so that it can clean up first.

use std::{
    io,
    sync::{
        Arc, LazyLock, Once,
        atomic::{AtomicUsize, Ordering},
    },
};

use nix::sys::signal::Signal;

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on SIGINT, SIGTERM and SIGHUP only set the flag. Calling it again does nothing.
pub fn catch() -> io::Result<()> {
    static CAUGHT: Once = Once::new();
    let mut result = Ok(());
    CAUGHT.call_once(|| {
        result =
            [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP].into_iter().try_for_each(|signal| {
                signal_hook::flag::register_usize(signal as i32, RECEIVED.clone(), signal as usize)
                    .map(drop)
            });
    });
    result
}

/// Asks for the same clean end as Ctrl-C, as when the user quits the live view.
pub fn request() {
    RECEIVED.store(Signal::SIGINT as usize, Ordering::Relaxed);
}

/// The signal that asked us to end, if one has.
pub fn received() -> Option<Signal> {
    Signal::try_from(i32::try_from(RECEIVED.load(Ordering::Relaxed)).ok()?).ok()
}
