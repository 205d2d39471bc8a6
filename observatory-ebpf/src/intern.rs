//! Gives each distinct string a number, so that it fits in a key.
//!
//! The host reads a string from a table that it has mapped. That table is a ring, so old strings
//! make room for new ones, and one that comes back gets a new id.

use core::{num::NonZeroU64, sync::atomic::Ordering::Relaxed};

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_F_MMAPABLE},
    helpers::generated::{bpf_map_delete_elem, bpf_map_lookup_elem},
    macros::map,
    maps::{Array, HashMap},
};
use observatory_common::kernel::{Interned, Resource, Shared, StringEntry, surface::StringLimit};

use crate::{kernel::Address, shared::config};

// The loader sets both sizes.
#[map]
static STRING_IDS: HashMap<Interned, u64> = HashMap::with_max_entries(1, 0);
#[map]
static STRINGS: Array<StringEntry> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[inline(always)]
fn id_of(text: &Interned) -> Option<u64> {
    // SAFETY: the value is copied at once, and the map's memory is never freed.
    unsafe { STRING_IDS.get(text) }.copied()
}

/// The string's id, or `None` if the sandbox in this slot has brought too many in this tick.
#[inline(always)]
pub fn string(shared: &Shared, sandbox: u16, text: &Interned) -> Option<NonZeroU64> {
    let (limit, last) = (StringLimit(config!(strings)), shared.last_string.load(Relaxed));
    if let Some(id) = id_of(text).filter(|id| id + u64::from(limit.fresh()) > last) {
        return NonZeroU64::new(id);
    }
    let budget = shared.budget(sandbox, Resource::STRINGS);
    if !budget.has_room(limit.per_tick()) {
        return None;
    }
    budget.take(1);
    let id = shared.last_string.fetch_add(1, Relaxed) + 1;
    let entry = STRINGS.get(id.checked_rem(limit.entries().into())? as u32)?;
    forget(entry);
    entry.write(id, text);
    // If this fails, the string only gets another id next time.
    let _ = STRING_IDS.insert(text, id, BPF_ANY.into());
    NonZeroU64::new(id)
}

/// Takes an entry's string out of [`STRING_IDS`], unless the string has been given a newer id.
#[inline(always)]
fn forget(entry: &StringEntry) {
    let (map, text) = ((&raw const STRING_IDS).cast_mut().cast(), entry.text_ptr().cast());
    // SAFETY: `text` is a whole key, which the helpers only read. A value of this map is a `u64`.
    unsafe {
        if bpf_map_lookup_elem(map, text).cast::<u64>().as_ref() == Some(&entry.id()) {
            bpf_map_delete_elem(map, text);
        }
    }
}

/// The same for a C string in kernel memory, of which at most `limit` bytes count.
///
/// It is apart from its callers, since all frames of a call chain share 512 bytes and this one is large.
#[inline(never)]
pub fn kernel_string(
    shared: &Shared,
    sandbox: u16,
    start: Address,
    limit: u64,
) -> Option<NonZeroU64> {
    let mut text = Interned::EMPTY;
    start.copy_string_to(&mut text.0[..limit.min(Interned::BYTES as u64 - 1) as usize + 1]);
    string(shared, sandbox, &text)
}
