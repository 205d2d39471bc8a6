//! Locks a mutex even if another thread panicked while holding it.

use std::{
    panic,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

/// Ignores poisoning, so that a recording can still be ended after one of its threads has panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn in_parallel<A, B: Send>(
    here: impl FnOnce() -> A,
    beside: impl FnOnce() -> B + Send,
) -> (A, B) {
    thread::scope(|scope| {
        let other = scope.spawn(beside);
        (here(), other.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}
