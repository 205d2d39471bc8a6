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

/// The signals besides SIGINT, SIGTERM and SIGHUP that end a process by default, and are no fault
/// of its own. SIGXCPU comes at the soft limit on CPU time.
const OTHERS: [Signal; 9] = [
    Signal::SIGQUIT,
    Signal::SIGXCPU,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGVTALRM,
    Signal::SIGPROF,
    Signal::SIGIO,
    Signal::SIGPWR,
];

/// From now on the signals that would end us only set the flag. Calling it again does nothing.
///
/// A program that we start gets the default actions back, since an exec drops handlers.
pub fn catch() -> io::Result<()> {
    catch_all_but_hang_up()?;
    if has_default_action(Signal::SIGHUP) { register(Signal::SIGHUP) } else { Ok(()) }
}

/// As [`catch`], for a service, to which SIGHUP means "reload".
pub fn catch_all_but_hang_up() -> io::Result<()> {
    static CAUGHT: Once = Once::new();
    let mut result = Ok(());
    CAUGHT.call_once(|| {
        let others = OTHERS.into_iter().filter(|&signal| has_default_action(signal));
        result = [Signal::SIGINT, Signal::SIGTERM].into_iter().chain(others).try_for_each(register);
    });
    result
}

fn register(signal: Signal) -> io::Result<()> {
    signal_hook::flag::register_usize(signal as i32, RECEIVED.clone(), signal as usize).map(drop)
}

/// False for a signal that is ignored, as SIGHUP is under `nohup`, or that has a handler.
fn has_default_action(signal: Signal) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal as i32, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_DFL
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

/// The signal with which to ask a command of ours to end. A signal such as SIGUSR1 or SIGXCPU would
/// mean something else to the command.
pub(crate) fn to_pass_on() -> Signal {
    match received() {
        None => Signal::SIGINT,
        Some(signal @ (Signal::SIGINT | Signal::SIGHUP | Signal::SIGQUIT)) => signal,
        Some(_) => Signal::SIGTERM,
    }
}
