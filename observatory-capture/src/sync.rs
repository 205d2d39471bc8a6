//! Locks a mutex even if another thread panicked while holding it.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, so that a recording can still be ended after one of its threads has panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
