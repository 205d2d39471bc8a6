//! Gives each distinct string a small number, so that it fits in a key.

use core::{
    num::NonZeroU64,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use aya_ebpf::{bindings::BPF_NOEXIST, macros::map, maps::HashMap};
use observatory_common::kernel::{Interned, Shared};

/// The loader sets the size.
#[map]
static STRINGS: HashMap<Interned, u32> = HashMap::with_max_entries(1, 0);

/// The key's number, from 1 to `limit`, or `None` if there is no room for it.
#[inline(always)]
pub fn intern<K>(numbers: &HashMap<K, u32>, last: &AtomicU32, limit: u32, key: &K) -> Option<u32> {
    // SAFETY: entries are never changed or deleted.
    let known = || unsafe { numbers.get(key) }.copied();
    known().or_else(|| {
        if last.load(Relaxed) < limit {
            // If this fails, another CPU may just have added the same key.
            let _ = numbers.insert(key, last.fetch_add(1, Relaxed) + 1, BPF_NOEXIST.into());
        }
        known()
    })
}

/// The string's id, or `None` if there is no room for it.
#[inline(always)]
pub fn string(shared: &Shared, string: &Interned) -> Option<NonZeroU64> {
    NonZeroU64::new(intern(&STRINGS, &shared.last_string, u32::MAX / 2, string)?.into())
}
