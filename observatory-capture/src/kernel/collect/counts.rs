//! Takes the counts out of the kernel's tables, one generation at a time.

use std::{slice, sync::atomic::Ordering::SeqCst};

use anyhow::Result;
use aya::maps::{HashMap, MapData};
use observatory_common::kernel::{Event, Key, Shared, Slot};

use super::{
    host,
    programs::Programs,
    sys::{Barrier, Mapping, Pod},
};

type Spill = HashMap<MapData, Pod<Key>, u64>;

pub struct Counts {
    slots: Mapping<Slot>,
    cpus: usize,
    /// By generation: the keys that did not fit in `slots`, with and without their detail.
    spills: [[Spill; 2]; 2],
    barrier: Barrier,
}

impl Counts {
    pub fn new(programs: &Programs) -> Result<Self> {
        Ok(Self {
            slots: programs.mapping("SLOTS", programs.cpus * 2 * Slot::PER_TABLE)?,
            cpus: programs.cpus as usize,
            spills: [
                [programs.map("SPILL_0")?, programs.map("COARSE_0")?],
                [programs.map("SPILL_1")?, programs.map("COARSE_1")?],
            ],
            barrier: Barrier::new().map_err(|error| host::refused("create a BPF map", &error))?,
        })
    }

    /// All that was counted since the last call. A key may come more than once.
    pub fn take(&mut self, shared: &Shared, and_stop: bool) -> Result<Vec<(Key, u64)>> {
        let old = shared.generation.load(SeqCst) & 1;
        shared.generation.store(if and_stop { Shared::STOPPED } else { old ^ 1 }, SeqCst);
        self.barrier
            .wait()
            .map_err(|error| host::refused("wait for the kernel programs", &error))?;

        let (old, length, mut counts) = (old as usize, Slot::PER_TABLE as usize, Vec::new());
        for cpu in 0..self.cpus {
            // SAFETY: the table is inside the mapping, and since the barrier no program uses it.
            let table = unsafe {
                slice::from_raw_parts_mut(self.slots.as_ptr().add((cpu * 2 + old) * length), length)
            };
            for slot in table.iter_mut().filter(|slot| slot.key.event != Event::NONE) {
                counts.push((slot.key, slot.count));
                *slot = Slot { key: Key::NONE, count: 0 };
            }
        }
        for spill in &mut self.spills[old] {
            for (key, count) in spill.iter().collect::<Result<Vec<_>, _>>()? {
                spill.remove(&key)?;
                counts.push((key.0, count));
            }
        }
        Ok(counts)
    }
}
