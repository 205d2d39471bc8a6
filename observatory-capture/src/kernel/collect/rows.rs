//! Gives each row its id, and bounds how many a sandbox can make up.
//!
//! A flood never hides a call and never changes a total: past a limit, events are counted under a
//! row without their detail, and that is a gap.

use std::collections::HashMap;

use observatory_common::kernel::{Context, Key};
use observatory_core::{
    files::recording::{Record, RowId},
    model::{Gap, GapKind, Role, Row, SandboxId, text::Text},
};

use super::{decode::Decoder, output::Output};

/// Rows of one role and one name, such as `ioctl`, whose detail or number has no name.
const MAX_NAMELESS: u32 = 512;
const MAX_PER_ROLE: u32 = 16_384;
/// Past this, all new rows lose their detail.
const MAX_DETAILED: usize = 100_000;
/// Past this, new rows also lose their sandbox.
const MAX_APART: usize = 400_000;
const MAX_CACHED: usize = 32_768;

#[derive(Clone, Copy)]
struct Entry {
    id: RowId,
    lacks: Option<GapKind>,
}

#[derive(Default)]
pub struct Rows {
    ids: HashMap<Row, RowId>,
    /// Saves decoding the keys that come every tick.
    cache: HashMap<Key, Entry>,
    per_role: HashMap<(SandboxId, Role), u32>,
    nameless: HashMap<(SandboxId, Role, Text), u32>,
    /// How many ids went to rows that are counted, and bounded, elsewhere.
    foreign: usize,
}

impl Rows {
    /// The row under which `count` events of this key go. Any loss that this means goes to `out`.
    pub fn id(&mut self, key: Key, count: u64, decoder: &mut Decoder, out: &mut Output) -> RowId {
        let key = Key { event: key.event.untimed(), ..key };
        let entry = self.cache.get(&key).copied().unwrap_or_else(|| {
            let entry = self.admit(key, decoder, out);
            if self.cache.len() == MAX_CACHED {
                self.cache.clear();
            }
            self.cache.insert(key, entry);
            entry
        });
        if let Some(kind) = entry.lacks.filter(|_| count > 0) {
            let Row { surface, phase, role, .. } = decoder.row(&key.coarse());
            let why = match kind {
                GapKind::LostAttribution => "there were too many rows to keep every sandbox apart",
                _ => "there were too many different details to keep; the totals are still exact",
            };
            out.lose(
                Gap {
                    surface: Some(surface),
                    phase: Some(phase),
                    role: Some(role),
                    ..Gap::new(kind, why)
                },
                count,
            );
        }
        entry.id
    }

    fn admit(&mut self, key: Key, decoder: &mut Decoder, out: &mut Output) -> Entry {
        let (mut row, mut lacks) =
            (decoder.row(&key), key.is_coarse().then_some(GapKind::LostDetail));
        if !self.ids.contains_key(&row) && !self.has_room_for(&row) {
            let coarse = decoder.row(&key.coarse());
            if coarse != row {
                (row, lacks) = (coarse, Some(GapKind::LostDetail));
            }
            if self.ids.len() >= MAX_APART && !self.ids.contains_key(&row) {
                let pooled = Key { context: Context(key.context.0 & !u64::from(u16::MAX)), ..key };
                (row, lacks) = (decoder.row(&pooled.coarse()), Some(GapKind::LostAttribution));
            }
        }
        let next = self.next_id();
        let id = *self.ids.entry(row).or_insert_with_key(|row| {
            out.push(Record::Row(row.clone()));
            next
        });
        Entry { id, lacks }
    }

    pub fn define_foreign(&mut self, row: Row, out: &mut Output) -> RowId {
        let id = self.next_id();
        self.foreign += 1;
        out.push(Record::Row(row));
        id
    }

    fn next_id(&self) -> RowId {
        RowId((self.ids.len() + self.foreign).try_into().expect("rows are bounded far below this"))
    }

    fn has_room_for(&mut self, row: &Row) -> bool {
        fn take(used: &mut u32, limit: u32) -> bool {
            *used = used.saturating_add(1);
            *used <= limit
        }
        if self.ids.len() >= MAX_DETAILED {
            return false;
        }
        let (sandbox, role) = (row.sandbox, row.role.clone());
        let nameless = if row.name.starts_with("syscall_") {
            Some("syscall_".into())
        } else {
            row.detail.as_ref().filter(|detail| detail.contains("0x")).map(|_| row.name.clone())
        };
        nameless.is_none_or(|name| {
            take(self.nameless.entry((sandbox, role.clone(), name)).or_default(), MAX_NAMELESS)
        }) && take(self.per_role.entry((sandbox, role)).or_default(), MAX_PER_ROLE)
    }
}
