//! Takes the counts out of the kernel's tables, one generation at a time.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::Result;
use observatory_common::kernel::{Claimant, Event, Key, Resource, Shared, Slot};

use crate::bpf::{Barrier, Programs, SharedMemory, memory::Mapping, refused};

/// How often a key was counted in one slot.
#[derive(Clone, Copy)]
pub(crate) struct Count {
    pub key: Key,
    pub events: u64,
    /// `None` unless the run names callers.
    pub first: Option<FirstEvent>,
}

/// A copy of a [`Claimant`].
#[derive(Clone, Copy)]
pub(crate) struct FirstEvent {
    pub serial: u64,
    pub time: u64,
    pub pid: u32,
    pub uid: u32,
    pub call: Key,
}

impl From<&Claimant> for FirstEvent {
    fn from(Claimant { serial, time, pid, uid, call }: &Claimant) -> Self {
        Self {
            serial: serial.load(Relaxed),
            time: time.load(Relaxed),
            pid: pid.load(Relaxed),
            uid: uid.load(Relaxed),
            call: call.load(),
        }
    }
}

/// An array of tables of one length, which belong to the two generations in turn.
struct Tables {
    slots: Mapping<Slot>,
    claimants: Option<Mapping<Claimant>>,
    length: u32,
}

impl Tables {
    /// The counts are exact only if no program is using the tables of this generation.
    fn drain(&self, generation: u32, counts: &mut Vec<Count>) {
        let length = self.length as usize;
        let starts = (0..self.slots.len()).step_by(length).skip(generation as usize).step_by(2);
        let slots = starts.flat_map(|start| (start..).zip(&self.slots[start..start + length]));
        for (index, slot) in slots.filter(|(_, slot)| slot.key.event() != Event::NONE) {
            let first = self.claimants.as_ref().map(|all| FirstEvent::from(&all[index]));
            counts.push(Count { key: slot.key.load(), events: slot.count.load(Relaxed), first });
            slot.count.store(0, Relaxed);
            slot.key.store(&Key::NONE);
        }
    }
}

pub(crate) struct Counts {
    per_cpu: Tables,
    spill: Tables,
    barrier: Barrier,
}

impl Counts {
    pub(crate) fn new(programs: &Programs, names_callers: bool) -> Result<Self> {
        let tables = |slots, claimants, length| {
            let claimants = names_callers.then(|| programs.mapping(claimants)).transpose()?;
            anyhow::Ok(Tables { slots: programs.mapping(slots)?, claimants, length })
        };
        let spill = programs.limits.spill + programs.limits.coarse;
        Ok(Self {
            per_cpu: tables("SLOTS", "SLOT_CLAIMANTS", Slot::PER_TABLE)?,
            spill: tables("SPILL", "SPILL_CLAIMANTS", spill)?,
            barrier: Barrier::new().map_err(|error| refused("create a BPF map", &error))?,
        })
    }

    /// All that was counted since the last call. A key may come more than once. If the run names
    /// callers, the counts are in the order of their first events.
    ///
    /// `may_be_preempted` says whether the kernel could preempt any program that counts.
    pub(crate) fn take(
        &mut self,
        shared: &SharedMemory,
        may_be_preempted: bool,
        and_stop: bool,
    ) -> Result<Vec<Count>> {
        let old = shared.generation.load(SeqCst) & 1;
        shared.generation.store(if and_stop { Shared::STOPPED } else { old ^ 1 }, SeqCst);
        self.barrier
            .wait(may_be_preempted)
            .map_err(|error| refused("wait for the kernel programs", &error))?;

        let mut counts = Vec::new();
        self.per_cpu.drain(old, &mut counts);
        self.spill.drain(old, &mut counts);
        counts.sort_by_key(|count| count.first.map(|first| first.time));
        shared.held(Resource::detailed_keys(old)).give_back();
        shared.held(Resource::coarse_keys(old)).give_back();
        for (_, sandbox) in shared.sandboxes() {
            sandbox.new_refusals.store(0, SeqCst);
        }
        Ok(counts)
    }
}
