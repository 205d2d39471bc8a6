//! Takes the counts out of the kernel's tables, one generation at a time.

use std::{slice, sync::atomic::Ordering::SeqCst};

use anyhow::Result;
use observatory_common::kernel::{Event, Key, Shared, Slot};

use super::{
    host,
    load::{bpf::Barrier, memory::Mapping, programs::Programs},
    shared::SharedMemory,
};

/// An array of tables of one length, which belong to the two generations in turn.
struct Tables {
    slots: Mapping<Slot>,
    count: u32,
    length: u32,
}

impl Tables {
    fn new(programs: &Programs, map: &str, count: u32, length: u32) -> Result<Self> {
        Ok(Self { slots: programs.mapping(map, count * length)?, count, length })
    }

    /// # Safety
    ///
    /// No program may be using the tables of this generation.
    unsafe fn drain(&mut self, generation: u32, counts: &mut Vec<(Key, u64)>) {
        let length = self.length as usize;
        for table in (generation..self.count).step_by(2) {
            // SAFETY: the table is inside the mapping, and the caller promises the rest.
            let table = unsafe {
                slice::from_raw_parts_mut(self.slots.as_ptr().add(table as usize * length), length)
            };
            for slot in table.iter_mut().filter(|slot| slot.key.event != Event::NONE) {
                counts.push((slot.key, slot.count));
                *slot = Slot { key: Key::NONE, count: 0 };
            }
        }
    }
}

pub struct Counts {
    per_cpu: Tables,
    spill: Tables,
    barrier: Barrier,
}

impl Counts {
    pub fn new(programs: &Programs) -> Result<Self> {
        Ok(Self {
            per_cpu: Tables::new(programs, "SLOTS", programs.cpus * 2, Slot::PER_TABLE)?,
            spill: Tables::new(
                programs,
                "SPILL",
                2,
                programs.limits.spill + programs.limits.coarse,
            )?,
            barrier: Barrier::new().map_err(|error| host::refused("create a BPF map", &error))?,
        })
    }

    /// All that was counted since the last call. A key may come more than once.
    ///
    /// `may_be_preempted` says whether the kernel could preempt any program that counts.
    pub fn take(
        &mut self,
        shared: &SharedMemory,
        may_be_preempted: bool,
        and_stop: bool,
    ) -> Result<Vec<(Key, u64)>> {
        let old = shared.generation.load(SeqCst) & 1;
        shared.generation.store(if and_stop { Shared::STOPPED } else { old ^ 1 }, SeqCst);
        self.barrier
            .wait(may_be_preempted)
            .map_err(|error| host::refused("wait for the kernel programs", &error))?;

        let mut counts = Vec::new();
        for tables in [&mut self.per_cpu, &mut self.spill] {
            // SAFETY: every program that saw the old generation has returned.
            unsafe { tables.drain(old, &mut counts) };
        }
        for (_, sandbox) in shared.sandboxes() {
            for used in
                [&sandbox.spilled_keys[old as usize], &sandbox.new_strings, &sandbox.new_refusals]
            {
                used.store(0, SeqCst);
            }
        }
        Ok(counts)
    }
}
