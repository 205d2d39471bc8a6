//! Loads the kernel programs, and turns what they count and report into records.
//!
//! `load` gets the programs into the kernel, and `probes` attaches them. The [`Collector`] then takes
//! their `counts` and reports, gives them `names`, and makes `records`. Other threads steer the
//! programs through [`Control`].

mod clock;
mod collector;
mod control;
mod counts;
mod decode;
mod descriptions;
mod floor;
mod focus;
pub mod host;
mod launch;
mod load;
mod names;
mod probes;
mod records;
mod running;
mod scope;
mod shared;
mod trace;

pub use self::{
    clock::Clock,
    collector::Collector,
    control::Control,
    floor::Floor,
    focus::Focus,
    load::preemption::exactness_warning,
    records::history::{History, HistoryChange, HistoryEntry, TaskState},
    scope::{Observed, Scope},
    trace::{TraceFilter, Tracer},
};
pub(crate) use self::{
    launch::Launch, load::bpf::device_programs, running::MAX_PASSES, shared::slot,
};
pub use crate::sync::lock;
