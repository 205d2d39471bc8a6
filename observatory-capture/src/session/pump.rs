//! The collector's thread: it reads reports as they come, and takes a tick four times a second.

use std::{
    io::PipeReader,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};
use observatory_core::model::Millis;
use observatory_core::{files::Record, model::StackId};

use crate::{
    collect::{Collector, TICKS_PER_SNAPSHOT},
    kfunc::Tracer,
};

const TICK_MILLIS: u64 = 250;
const TICK: Duration = Duration::from_millis(TICK_MILLIS);
/// How often a [`Tick`](observatory_core::files::Tick) has a snapshot of the calls in flight.
pub const SNAPSHOT_INTERVAL: Millis = Millis(TICK_MILLIS * TICKS_PER_SNAPSHOT);

/// Runs until there is something to read from `stop`, and then takes the last tick. `release` gets
/// the stacks of filters that no later record will name.
pub(crate) fn run(
    collector: &mut Collector,
    mut tracer: Option<Tracer>,
    stop: &PipeReader,
    mut deliver: impl FnMut(Vec<Record>),
    release: impl Fn(Vec<StackId>),
) -> Result<()> {
    let mut next_tick = Instant::now() + TICK;
    loop {
        let wait = next_tick.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        let wait = if tracer.is_some() { wait.min(Tracer::PACE) } else { wait };
        let mut sources =
            [stop.as_fd(), collector.urgency()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        match poll(&mut sources, PollTimeout::try_from(wait)?) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
        if sources[0].any() == Some(true) {
            if let Some(tracer) = tracer {
                tracer.finish(collector);
            }
            return collector.tick(true).map(deliver);
        }
        if let Some(tracer) = &mut tracer {
            tracer.exchange(collector);
        }
        if Instant::now() >= next_tick {
            next_tick = Instant::now() + TICK;
            deliver(collector.tick(false)?);
            release(collector.take_unused_stacks());
        } else {
            deliver(collector.read_reports());
        }
    }
}
