//! Gives each row its id, and bounds how many a sandbox can make up.
//!
//! A flood never hides a call and never changes a total: past a limit, events are counted under a
//! row without their detail, and that is a gap. Every limit is one sandbox's own.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use observatory_common::kernel::{Context, Event, Key, RoleId};
use observatory_core::{
    files::{Record, RowId},
    model::{Gap, GapKind, Row, SandboxId},
};

use super::output::Output;
use crate::{bpf::slot, collect::decode::Decoder};

/// Rows of one role and one call, such as `ioctl`, whose detail or number has no name.
const MAX_NAMELESS: u32 = 512;
const MAX_PER_ROLE: u32 = 16_384;
/// Past this, all of a sandbox's new rows lose their detail.
const MAX_DETAILED: usize = 100_000;
/// Past this, they also lose their role.
const MAX_WITH_ROLE: usize = 400_000;
const MAX_CACHED: usize = 32_768;

#[derive(Clone, Copy)]
struct Admitted {
    id: RowId,
    lost: Option<GapKind>,
}

#[derive(Default)]
struct SandboxRows {
    /// The rows are from [`Rows::shared`].
    ids: HashMap<Arc<Row>, RowId>,
    per_role: HashMap<RoleId, u32>,
    /// By role, and by [`Decoder::nameless_kind`].
    nameless: HashMap<(RoleId, Event), u32>,
    /// The risky interfaces that were given a row past the limits, so that a flood cannot hide them.
    spared: HashSet<(RoleId, &'static str)>,
}

impl SandboxRows {
    fn has_room_for(&mut self, role: RoleId, nameless: Option<Event>) -> bool {
        fn take(used: &mut u32, limit: u32) -> bool {
            *used = used.saturating_add(1);
            *used <= limit
        }
        self.ids.len() < MAX_DETAILED
            && nameless.is_none_or(|call| {
                take(self.nameless.entry((role, call)).or_default(), MAX_NAMELESS)
            })
            && take(self.per_role.entry(role).or_default(), MAX_PER_ROLE)
    }
}

#[derive(Default)]
pub(crate) struct Rows {
    sandboxes: HashMap<SandboxId, SandboxRows>,
    /// Rows without their sandbox. Sandboxes have most rows in common, and each is kept once.
    shared: HashSet<Arc<Row>>,
    /// Saves decoding the keys that come every tick.
    cache: HashMap<Key, Admitted>,
    defined: u32,
}

impl Rows {
    /// The row under which `count` events of this key go. Any loss that this means goes to `out`.
    pub(crate) fn id(
        &mut self,
        key: Key,
        count: u64,
        decoder: &Decoder,
        out: &mut Output,
    ) -> RowId {
        let key = Key { event: key.event.untimed(), ..key };
        let admitted = self.cache.get(&key).copied().unwrap_or_else(|| {
            let admitted = self.admit(key, decoder, out);
            if self.cache.len() == MAX_CACHED {
                self.cache.clear();
            }
            self.cache.insert(key, admitted);
            admitted
        });
        if let Some(kind) = admitted.lost.filter(|_| count > 0) {
            let Row { sandbox, surface, phase, role, .. } = decoder.row(&key.coarse());
            let why = match kind {
                GapKind::LostAttribution => "there were too many rows to keep every role apart",
                _ => "there were too many different details to keep; the totals are still exact",
            };
            let (surface, phase, role) = (Some(surface), Some(phase), Some(role));
            out.lose(
                Gap { surface, phase, role, sandbox: Some(sandbox), ..Gap::new(kind, why) },
                count,
            );
        }
        admitted.id
    }

    fn admit(&mut self, key: Key, decoder: &Decoder, out: &mut Output) -> Admitted {
        let decode = |key: &Key| Row { sandbox: SandboxId::OUTSIDE, ..decoder.row(key) };
        let (context, sandbox) = (key.context, decoder.sandbox(key.context.sandbox()));
        let own = self.sandboxes.entry(sandbox).or_default();
        let (mut row, mut lost) = (decode(&key), key.is_coarse().then_some(GapKind::LostDetail));
        if !own.ids.contains_key(&row)
            && !own.has_room_for(context.role(), decoder.nameless_kind(&key))
            && !row
                .interface()
                .is_some_and(|it| it.risky && own.spared.insert((context.role(), &it.name)))
        {
            let coarse = decode(&key.coarse());
            if coarse != row {
                (row, lost) = (coarse, Some(GapKind::LostDetail));
            }
            if own.ids.len() >= MAX_WITH_ROLE && !own.ids.contains_key(&row) {
                let context =
                    Context::new(0, RoleId::ANY_PROGRAM, context.epoch(), context.is_filtered());
                (row, lost) =
                    (decode(&Key { context, ..key }.coarse()), Some(GapKind::LostAttribution));
            }
        }
        if let Some(&id) = own.ids.get(&row) {
            return Admitted { id, lost };
        }
        let row = self.shared.get(&row).cloned().unwrap_or_else(|| Arc::new(row));
        self.shared.insert(row.clone());
        let id = self.define(Row { sandbox, ..Row::clone(&row) }, out);
        self.sandboxes.entry(sandbox).or_default().ids.insert(row, id);
        Admitted { id, lost }
    }

    /// The id that the next new row will get.
    pub(crate) fn next_id(&self) -> RowId {
        RowId(self.defined)
    }

    pub(crate) fn define(&mut self, row: Row, out: &mut Output) -> RowId {
        out.push(Record::Row(row));
        self.defined += 1;
        RowId(self.defined - 1)
    }

    /// Frees all that is kept for these sandboxes.
    pub(crate) fn forget(&mut self, ended: &[SandboxId]) {
        if ended.is_empty() {
            return;
        }
        let slots: HashSet<u16> = ended.iter().copied().map(slot).collect();
        self.cache.retain(|key, _| !slots.contains(&key.context.sandbox()));
        ended.iter().for_each(|id| drop(self.sandboxes.remove(id)));
        self.shared.retain(|row| Arc::strong_count(row) > 1);
    }
}
