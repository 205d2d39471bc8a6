//! What the collector shares with the other threads of a session.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use observatory_core::model::Mode;

use super::{
    Callers, Privacy, control::Control, decode::Decoder, descriptions::Descriptions,
    names::EventNames,
};
use crate::{
    bpf::{Clock, KprobeSource, Programs, Scope, SharedMemory},
    rules::Rules,
};

pub(crate) struct Handle {
    pub rules: Arc<Rules>,
    pub shared: Arc<SharedMemory>,
    pub clock: Clock,
    pub control: Control,
    pub decoder: Decoder,
    pub descriptions: Descriptions,
    pub privacy: Privacy,
    pub callers: Callers,
    /// The ring of single events, if the session can stream them.
    pub traces: Option<Mutex<RingBuf<MapData>>>,
    /// The program that a stream attaches to the kernel functions that it names.
    pub function_program: Option<OwnedFd>,
}

impl Handle {
    /// No program may be attached yet.
    pub(super) fn new(
        programs: &mut Programs,
        mode: Mode,
        scope: &Scope,
        rules: Rules,
        privacy: Privacy,
        events: EventNames,
    ) -> Result<Self> {
        let (shared, rules) =
            (Arc::new(SharedMemory::new(programs, &rules, mode)?), Arc::new(rules));
        let clock = Clock::start();
        Ok(Self {
            control: Control::new(programs, scope, shared.clone())?,
            decoder: Decoder::new(programs, shared.clone(), rules.clone(), events)?,
            descriptions: Descriptions::new(shared.clone(), rules.clone(), clock),
            traces: scope.traceable.then(|| programs.map("TRACES").map(Mutex::new)).transpose()?,
            function_program: (scope.traceable && KprobeSource::find().is_some())
                .then(|| programs.kprobe("function_entry"))
                .transpose()?,
            callers: Callers::default(),
            privacy,
            rules,
            shared,
            clock,
        })
    }
}
