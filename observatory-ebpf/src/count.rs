//! Counts events in the kernel, exactly.
//!
//! There are two generations of tables. The host switches to the other, waits until no program can
//! still be in the old one, then reads and empties it. So tables hold only one tick's keys. A program
//! that is preempted is waited for too, since it stays inside its RCU read section.
//!
//! A key goes to the first of three tables with room: its CPU's own, one that all CPUs share, or,
//! without its detail, one that a flood of details cannot fill. All are arrays that the host maps
//! into its memory, because a map lookup from user space would make the kernel skip our programs.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE, helpers::generated::bpf_get_smp_processor_id, macros::map,
    maps::Array,
};
use observatory_common::kernel::{Context, Event, Key, Loss, Ordered, Resource, Shared, Slot};

use crate::{
    claimant::{self, Table},
    shared::{self, Step, config, lose, repeat, unknown_zero},
};

/// How many places in a shared table a key may try. Budgets keep a quarter of the table free, so a key
/// finds no place less than once in a hundred million times.
const TRIES: u32 = 64;

#[inline(always)]
fn is_free(slot: &Slot) -> bool {
    slot.key.event() == Event::NONE
}

/// For a slot in a CPU's own table. Programs there only interrupt each other, so they see stores in the
/// order of the code.
#[inline(always)]
fn holds(slot: &Slot, key: &Key) -> bool {
    slot.key.event() == key.event
        && slot.key.context.load(Relaxed) == key.context.0
        && slot.key.detail.load(Relaxed) == key.detail
}

/// As [`holds`], for a slot that another CPU may be claiming.
#[inline(always)]
fn holds_shared(slot: &Slot, key: &Key) -> bool {
    slot.key.event() == key.event
        && slot.key.context.acquire() == key.context.0
        && slot.key.detail.load(Relaxed) == key.detail
}

/// Takes the slot if it is free. Another program may be trying the same.
///
/// The context goes in last, and is never 0, so a half-written key matches no other. Whoever meets
/// one moves on, and the host adds up the slots of a key.
#[inline(always)]
fn claim(slot: &Slot, key: &Key) -> bool {
    let is_ours = is_free(slot)
        && slot.key.event.compare_exchange(Event::NONE.0, key.event.0, SeqCst, SeqCst).is_ok();
    if is_ours {
        slot.key.detail.store(key.detail, Relaxed);
        slot.key.context.publish(key.context.0);
    }
    is_ours
}

/// A plain load and store, for a slot in which no other program counts. See [`count`].
#[inline(always)]
fn count_alone(slot: &Slot) {
    slot.count.store(slot.count.load(Relaxed) + 1, Relaxed);
}

// The loader sets both sizes.
#[map]
static SLOTS: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// For each generation: the table with details, and then the one without.
#[map]
static SPILL: Array<Slot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Counts an event with no lock and no atomic instruction.
///
/// That is exact as long as only one program counts each [`Event`] here; any other must use
/// [`shared_count`]. A program stays on its CPU even when it is preempted, and until it has returned
/// the kernel does not start it there again.
#[inline(always)]
pub fn count(shared: &Shared, key: &Key) {
    let generation = shared.generation.load(Relaxed);
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let index = (cpu * 2 + (generation & 1)) * Slot::PER_TABLE
        + (key.hash() >> (64 - Slot::INDEX_BITS)) as u32;
    match SLOTS.get(index) {
        Some(slot) if generation != Shared::STOPPED && holds(slot, key) => count_alone(slot),
        _ => _ = count_elsewhere(key.context.0, key.event.0, key.detail, index, generation),
    }
}

/// Counts an event from any program. Returns whether it is the first of its key in this tick.
#[inline(always)]
pub fn shared_count(shared: &Shared, key: &Key) -> bool {
    spill(key.context.0, key.event.0, key.detail, shared.generation.load(Relaxed)) == NEW
}

/// It is exported so that the verifier checks it once, rather than at each call.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_elsewhere(
    context: u64,
    event: u64,
    detail: u64,
    index: u32,
    generation: u32,
) -> u32 {
    let key = Key { context: Context(context), event: Event(event), detail };
    if generation == Shared::STOPPED || count_at(index, &key) || count_at(index ^ 1, &key) {
        return KNOWN;
    }
    spill(context, event, detail, generation)
}

/// Counts in a slot that is free or already the key's.
#[inline(always)]
fn count_at(index: u32, key: &Key) -> bool {
    let Some(slot) = SLOTS.get(index) else { return false };
    if claim(slot, key) {
        claimant::note(Table::OfCpu, index);
    } else if !holds(slot, key) {
        return false;
    }
    count_alone(slot);
    true
}

const UNCOUNTED: u32 = 0;
const KNOWN: u32 = 1;
const NEW: u32 = 2;

/// Counts a key in the shared tables.
///
/// It is exported so that the verifier checks it once, rather than at each call.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn spill(context: u64, event: u64, detail: u64, generation: u32) -> u32 {
    let Some(shared) = shared::always().filter(|_| generation != Shared::STOPPED) else {
        return UNCOUNTED;
    };
    let key = Key { context: Context(context), event: Event(event), detail };
    let (sandbox, generation) = (key.context.sandbox(), generation & 1);
    let mut search = Search {
        key,
        first: generation * (config!(spill) + config!(coarse)),
        length: config!(spill),
        may_claim: 0,
        result: 0,
    };
    search.run(shared, Resource::detailed_keys(generation));
    if search.result == UNCOUNTED {
        search.key = search.key.coarse();
        search.first += config!(spill);
        search.length = config!(coarse);
        search.run(shared, Resource::coarse_keys(generation));
    }
    if search.result == UNCOUNTED {
        lose(shared, sandbox, Loss::Count);
    } else if search.result == NEW {
        claimant::note(Table::Spill, search.first);
    }
    search.result
}

/// Looks through one shared table for a key's slot, and counts there.
struct Search {
    key: Key,
    /// The index at which the table starts. Once a slot is claimed, it is that slot's.
    first: u32,
    length: u32,
    may_claim: u32,
    result: u32,
}

impl Search {
    #[inline(always)]
    fn run(&mut self, shared: &Shared, table: Resource) {
        let budget = shared.budget(self.key.context.sandbox(), table);
        self.may_claim = budget.has_room(self.length - self.length / 4).into();
        self.result = unknown_zero(shared);
        repeat(TRIES, self);
        if self.result == NEW {
            budget.take(1);
        }
    }
}

impl Step for Search {
    #[inline(always)]
    fn step(&mut self, attempt: u32) -> bool {
        let hash = self.key.hash();
        let mixed = (hash ^ hash >> 32)
            .wrapping_add(u64::from(attempt).wrapping_mul(0x9e37_79b9_7f4a_7c15))
            .wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 29).wrapping_mul(0x94d0_49bb_1331_11eb);
        let index = self.first + (((mixed >> 32) * u64::from(self.length)) >> 32) as u32;
        let Some(slot) = SPILL.get(index) else {
            return false;
        };
        if self.may_claim != 0 && claim(slot, &self.key) {
            (self.result, self.first) = (NEW, index);
        } else if holds_shared(slot, &self.key) {
            self.result = KNOWN;
        } else {
            return !is_free(slot);
        }
        slot.count.fetch_add(1, Relaxed);
        false
    }
}
