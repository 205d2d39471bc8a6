//! Counts events in the kernel, exactly.
//!
//! There are two generations of tables. The host switches to the other, waits until no program can
//! still be in the old one, then reads and empties it. So tables hold only one tick's keys.
//!
//! A key goes to the first of three places with room: its CPU's own table, a shared hash map, or,
//! without its detail, a map that a flood of details cannot fill.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, BPF_NOEXIST},
    helpers::generated::bpf_get_smp_processor_id,
    macros::map,
    maps::{Array, HashMap},
};
use observatory_common::kernel::{Event, Key, Loss, Shared, Slot};

use crate::shared::lose;

type Counts = HashMap<Key, u64>;

// The loader sets every size.
#[map]
static SLOTS: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static SPILL_0: Counts = Counts::with_max_entries(1, 0);
#[map]
static SPILL_1: Counts = Counts::with_max_entries(1, 0);
#[map]
static COARSE_0: Counts = Counts::with_max_entries(1, 0);
#[map]
static COARSE_1: Counts = Counts::with_max_entries(1, 0);

/// Counts an event with no lock and no atomic instruction.
///
/// That is exact because a program never nests on a CPU, as long as only one program counts each
/// [`Event`] here. Any other must use [`shared_count`].
#[inline(always)]
pub fn count(shared: &Shared, key: &Key) {
    let generation = shared.generation.load(Relaxed);
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let mixed = (key.context.0.rotate_left(13) ^ key.event.0 ^ key.detail << 7)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let index =
        (cpu * 2 + (generation & 1)) * Slot::PER_TABLE + (mixed >> (64 - Slot::INDEX_BITS)) as u32;
    match slot(index) {
        Some(slot) if generation != Shared::STOPPED && holds(slot, key) => slot.count += 1,
        _ => count_elsewhere(shared, key, index, generation),
    }
}

/// Counts an event from any program.
#[inline(always)]
pub fn shared_count(shared: &Shared, key: &Key) {
    spill(shared, key, shared.generation.load(Relaxed));
}

#[inline(always)]
fn slot(index: u32) -> Option<&'static mut Slot> {
    // SAFETY: only this CPU uses the slot in this generation, and see `count`.
    SLOTS.get_ptr_mut(index).map(|slot| unsafe { &mut *slot })
}

#[inline(always)]
fn holds(slot: &Slot, key: &Key) -> bool {
    slot.key.event == key.event && slot.key.context == key.context && slot.key.detail == key.detail
}

#[inline(never)]
fn count_elsewhere(shared: &Shared, key: &Key, index: u32, generation: u32) {
    if generation == Shared::STOPPED || !(count_at(index, key) || count_at(index ^ 1, key)) {
        spill(shared, key, generation);
    }
}

/// Counts in a slot that is free or already the key's.
#[inline(always)]
fn count_at(index: u32, key: &Key) -> bool {
    let Some(slot) = slot(index) else { return false };
    if slot.key.event == Event::NONE {
        // Another program may have interrupted us to take the same slot.
        // SAFETY: the word is aligned, and lives as long as the map.
        let event = unsafe { AtomicU64::from_ptr(&raw mut slot.key.event.0) };
        if event.compare_exchange(Event::NONE.0, key.event.0, Relaxed, Relaxed).is_err() {
            return false;
        }
        (slot.key.context, slot.key.detail) = (key.context, key.detail);
    } else if !holds(slot, key) {
        return false;
    }
    slot.count += 1;
    true
}

#[inline(never)]
fn spill(shared: &Shared, key: &Key, generation: u32) {
    let counted = match generation {
        0 => add(&SPILL_0, key) || add(&COARSE_0, &key.coarse()),
        1 => add(&SPILL_1, key) || add(&COARSE_1, &key.coarse()),
        _ => true,
    };
    if !counted {
        lose(shared, Loss::Count);
    }
}

#[inline(always)]
fn add(counts: &Counts, key: &Key) -> bool {
    let increment = || {
        // SAFETY: a map value is aligned, and is not deleted in this generation.
        counts
            .get_ptr_mut(key)
            .map(|count| unsafe { AtomicU64::from_ptr(count) }.fetch_add(1, Relaxed))
    };
    // If the insert fails, another CPU may just have made the same one.
    increment().is_some()
        || counts.insert(key, 1, BPF_NOEXIST.into()).is_ok()
        || increment().is_some()
}
