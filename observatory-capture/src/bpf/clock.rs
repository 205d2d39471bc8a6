//! The clock of a run.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use observatory_core::model::Millis;

/// Time since the run began, on the clock that the kernel programs use.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    start: u64,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { start: Self::kernel_time() }
    }

    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub(crate) fn kernel_time() -> u64 {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default();
        u64::try_from(now.as_nanos()).unwrap_or(u64::MAX)
    }

    pub(crate) fn nanos(self, kernel_time: u64) -> u64 {
        kernel_time.saturating_sub(self.start)
    }

    pub(crate) fn at(self, kernel_time: u64) -> Millis {
        Duration::from_nanos(self.nanos(kernel_time)).into()
    }

    pub(crate) fn now(self) -> Millis {
        self.at(Self::kernel_time())
    }
}
