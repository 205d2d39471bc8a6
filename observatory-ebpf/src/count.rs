//! Counts events in the kernel, exactly.
//!
//! There are two generations of tables. The host switches to the other, waits until no program can
//! still be in the old one, then reads and empties it. So tables hold only one tick's keys. A program
//! that is preempted is waited for too, since it stays inside its RCU read section.
//!
//! A key goes to the first of three tables with room: its CPU's own, one that all CPUs share, or,
//! without its detail, one that a flood of details cannot fill. All are arrays that the host maps
//! into its memory, because a map lookup from user space would make the kernel skip our programs.

use core::{
    mem::offset_of,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use aya_ebpf::{
    bindings::BPF_F_MMAPABLE, helpers::generated::bpf_get_smp_processor_id, macros::map,
    maps::Array,
};
use observatory_common::kernel::{Context, Event, Key, Loss, Shared, Slot};

use crate::shared::{self, Step, config, lose, repeat, unknown_zero};

/// How many places in a shared table a key may try. One sandbox can fill only half of the table, so
/// beside a flood another's key finds none free once in four billion times.
const TRIES: u32 = 32;

/// A [`Slot`], as programs that may interrupt each other share it.
#[repr(C)]
struct AtomicSlot {
    context: AtomicU64,
    event: AtomicU64,
    detail: AtomicU64,
    count: AtomicU64,
}

const _: () = assert!(
    size_of::<AtomicSlot>() == size_of::<Slot>()
        && offset_of!(AtomicSlot, context) == offset_of!(Slot, key.context)
        && offset_of!(AtomicSlot, event) == offset_of!(Slot, key.event)
        && offset_of!(AtomicSlot, count) == offset_of!(Slot, count)
);

impl AtomicSlot {
    #[inline(always)]
    fn of(table: &Array<Self>, index: u32) -> Option<&'static Self> {
        // SAFETY: an array's values live as long as the program, and every field is atomic.
        table.get_ptr(index).map(|slot| unsafe { &*slot })
    }

    #[inline(always)]
    fn is_free(&self) -> bool {
        self.event.load(Relaxed) == Event::NONE.0
    }

    #[inline(always)]
    fn holds(&self, key: &Key) -> bool {
        self.event.load(Relaxed) == key.event.0
            && self.context.load(Relaxed) == key.context.0
            && self.detail.load(Relaxed) == key.detail
    }

    /// Takes the slot if it is free. Another program may be trying the same.
    ///
    /// The context goes in last, and is never 0, so a half-written key matches no other. Whoever meets
    /// one moves on, and the host adds up the slots of a key.
    #[inline(always)]
    fn claim(&self, key: &Key) -> bool {
        let is_ours = self.is_free()
            && self.event.compare_exchange(Event::NONE.0, key.event.0, Relaxed, Relaxed).is_ok();
        if is_ours {
            self.detail.store(key.detail, Relaxed);
            self.context.store(key.context.0, Relaxed);
        }
        is_ours
    }

    /// A plain load and store, for a slot in which no other program counts. See [`count`].
    #[inline(always)]
    fn count_alone(&self) {
        self.count.store(self.count.load(Relaxed) + 1, Relaxed);
    }
}

// The loader sets both sizes.
#[map]
static SLOTS: Array<AtomicSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// For each generation: the table with details, and then the one without.
#[map]
static SPILL: Array<AtomicSlot> = Array::with_max_entries(1, BPF_F_MMAPABLE);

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
    match AtomicSlot::of(&SLOTS, index) {
        Some(slot) if generation != Shared::STOPPED && slot.holds(key) => slot.count_alone(),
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
    let Some(slot) = AtomicSlot::of(&SLOTS, index) else { return false };
    let is_ours = slot.claim(key) || slot.holds(key);
    if is_ours {
        slot.count_alone();
    }
    is_ours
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
    let used = &shared.sandbox(sandbox).spilled_keys[generation as usize];
    let mut search = Search {
        key,
        first: generation * (config!(spill) + config!(coarse)),
        length: config!(spill),
        may_claim: (used.load(Relaxed) < config!(spill).div_ceil(2)).into(),
        result: unknown_zero(shared),
    };
    repeat(TRIES, &mut search);
    if search.result == NEW {
        used.fetch_add(1, Relaxed);
    } else if search.result == UNCOUNTED {
        search.key = search.key.coarse();
        search.first += config!(spill);
        (search.length, search.may_claim) = (config!(coarse), 1);
        search.result = unknown_zero(shared);
        repeat(TRIES, &mut search);
        if search.result == UNCOUNTED {
            lose(shared, sandbox, Loss::Count);
        }
    }
    search.result
}

/// Looks through one shared table for a key's slot, and counts there.
struct Search {
    key: Key,
    first: u32,
    length: u32,
    may_claim: u32,
    result: u32,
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
        let Some(slot) = AtomicSlot::of(&SPILL, index) else {
            return false;
        };
        if self.may_claim != 0 && slot.claim(&self.key) {
            self.result = NEW;
        } else if slot.holds(&self.key) {
            self.result = KNOWN;
        } else {
            return !slot.is_free();
        }
        slot.count.fetch_add(1, Relaxed);
        false
    }
}
