//! Notes which task claimed a slot of counts. That happens once for each key in a tick, so counting
//! itself pays nothing for it.

use core::sync::atomic::Ordering::Relaxed;

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE, helpers::bpf_get_current_uid_gid, macros::map, maps::Array,
};
use observatory_common::kernel::Claimant;

use crate::{
    kernel::{Task, now},
    member::Member,
    shared::config,
};

// Each has an entry for every slot of its table of counts. The loader sets the sizes.
#[map]
static SLOT_CLAIMANTS: Array<Claimant> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SPILL_CLAIMANTS: Array<Claimant> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[derive(Clone, Copy)]
pub enum Table {
    OfCpu,
    Spill,
}

/// The current task has claimed this slot.
#[inline(always)]
pub fn note(table: Table, index: u32) {
    if config!(names_callers) != 0 {
        note_claimant(table as u32, index);
    }
}

/// It is exported so that the verifier checks it once, rather than at each call.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn note_claimant(table: u32, index: u32) -> u32 {
    let claimant = match table == Table::Spill as u32 {
        true => SPILL_CLAIMANTS.get(index),
        false => SLOT_CLAIMANTS.get(index),
    };
    let (Some(claimant), task) = (claimant, Task::current()) else { return 0 };
    claimant.time.store(now(), Relaxed);
    claimant.uid.store(bpf_get_current_uid_gid() as u32, Relaxed);
    let pid = task.pid();
    claimant.pid.store(pid, Relaxed);
    claimant.serial.store(0, Relaxed);
    claimant.call.clear_event();
    if let Some(member) = Member::of(task) {
        claimant.serial.store(member.serial.get(), Relaxed);
        claimant.call.store(&member.call.load());
    }
    pid
}
