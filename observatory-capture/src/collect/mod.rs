//! Attaches the kernel programs, and turns what they count and report into records.
//!
//! `probes` attaches the programs. The [`Collector`] takes their `counts` and reports, has the
//! [`decode::Decoder`] name them, and makes `records`. Other threads reach all this through a [`Handle`].

mod callers;
mod collector;
mod control;
mod counts;
pub(crate) mod decode;
mod descriptions;
mod focus;
mod handle;
mod names;
mod privacy;
mod probes;
mod records;
mod running;

pub use self::{
    callers::{Caller, Callers, Process},
    privacy::Privacy,
};
pub(crate) use self::{
    collector::{Collector, TICKS_PER_SNAPSHOT},
    descriptions::Launch,
    focus::{Focus, HeldBack},
    handle::Handle,
    records::history::{History, HistoryChange, HistoryEntry, TaskState},
    running::MAX_PASSES,
};
