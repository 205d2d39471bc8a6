//! Takes the counts out of the kernel's tables, one generation at a time.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use anyhow::Result;
use observatory_common::kernel::{Event, Key, Resource, Shared, Slot};

use crate::bpf::{Barrier, Programs, SharedMemory, memory::Mapping, refused};

/// An array of tables of one length, which belong to the two generations in turn.
struct Tables {
    slots: Mapping<Slot>,
    length: u32,
}

impl Tables {
    /// The counts are exact only if no program is using the tables of this generation.
    fn drain(&self, generation: u32, counts: &mut Vec<(Key, u64)>) {
        let tables = self.slots.chunks(self.length as usize).skip(generation as usize).step_by(2);
        for slot in tables.flatten().filter(|slot| slot.key.event() != Event::NONE) {
            counts.push((slot.key.load(), slot.count.load(Relaxed)));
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
    pub(crate) fn new(programs: &Programs) -> Result<Self> {
        Ok(Self {
            per_cpu: Tables { slots: programs.mapping("SLOTS")?, length: Slot::PER_TABLE },
            spill: Tables {
                slots: programs.mapping("SPILL")?,
                length: programs.limits.spill + programs.limits.coarse,
            },
            barrier: Barrier::new().map_err(|error| refused("create a BPF map", &error))?,
        })
    }

    /// All that was counted since the last call. A key may come more than once.
    ///
    /// `may_be_preempted` says whether the kernel could preempt any program that counts.
    pub(crate) fn take(
        &mut self,
        shared: &SharedMemory,
        may_be_preempted: bool,
        and_stop: bool,
    ) -> Result<Vec<(Key, u64)>> {
        let old = shared.generation.load(SeqCst) & 1;
        shared.generation.store(if and_stop { Shared::STOPPED } else { old ^ 1 }, SeqCst);
        self.barrier
            .wait(may_be_preempted)
            .map_err(|error| refused("wait for the kernel programs", &error))?;

        let mut counts = Vec::new();
        self.per_cpu.drain(old, &mut counts);
        self.spill.drain(old, &mut counts);
        shared.held(Resource::detailed_keys(old)).give_back();
        shared.held(Resource::coarse_keys(old)).give_back();
        for (_, sandbox) in shared.sandboxes() {
            sandbox.new_refusals.store(0, SeqCst);
        }
        Ok(counts)
    }
}
