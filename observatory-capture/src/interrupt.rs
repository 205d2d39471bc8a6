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
        let hang_up = (!is_ignored(Signal::SIGHUP)).then_some(Signal::SIGHUP);
        result =
            [Signal::SIGINT, Signal::SIGTERM].into_iter().chain(hang_up).try_for_each(|signal| {
                signal_hook::flag::register_usize(signal as i32, RECEIVED.clone(), signal as usize)
                    .map(drop)
            });
    });
    result
}

/// As `nohup` leaves SIGHUP.
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Asks for the same clean end as Ctrl-C, as when the user quits the live view.
pub fn request() {
    RECEIVED.store(Signal::SIGINT as usize, Ordering::Relaxed);
}

/// The signal that asked us to end, if one has.
pub fn received() -> Option<Signal> {
    Signal::try_from(i32::try_from(RECEIVED.load(Ordering::Relaxed)).ok()?).ok()
}
