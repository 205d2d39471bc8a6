//! Bounds a live run, however many sandboxes come and go.
//!
//! Those that ended a while ago are added up into one stand-in for each runtime, so that totals stay
//! true. Only the live run does this: the file has each sandbox in full.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{RowStats, Run};
use crate::model::{Confinement, Gap, GapKind, Row, Sandbox, SandboxId, StackId};

/// At least this many of the ended sandboxes stay whole, and at most twice as many.
const KEPT_WHOLE: usize = 32;
/// The same, in a run that holds more than [`MANY_ROWS`].
const KEPT_WHOLE_IF_LARGE: usize = 4;
const MANY_ROWS: usize = 50_000;
const MAX_POOLED_ROWS: usize = 40_000;
const MAX_POOLED_STOPS: usize = 10_000;
const MAX_POOLED_GROUPS: usize = 1_000;
/// Of the distinct stacks of filters of all stand-ins together: 2 MiB.
const MAX_POOLED_INSTRUCTIONS: usize = 256 << 10;

/// Maps each sandbox that is being pooled to its stand-in. A stand-in maps to itself.
type Moves = BTreeMap<SandboxId, SandboxId>;

impl Run {
    /// How many ended sandboxes a live run has added up into stand-ins named `(earlier)`.
    pub fn pooled_sandboxes(&self) -> usize {
        self.pool.sandboxes
    }

    /// How many sandboxes there were, the pooled ones among them.
    pub fn sandbox_count(&self) -> usize {
        self.sandboxes.len().saturating_sub(self.pool.stand_ins.len()) + self.pool.sandboxes
    }

    /// For a file that begins now: what it cannot say of the sandboxes before it.
    pub(super) fn pooling_gaps(&self) -> impl Iterator<Item = Gap> {
        let why = format!(
            "{} sandboxes ended long before this file began, and are added up under the name (earlier)",
            self.pool.sandboxes
        );
        let gap = Gap::new(GapKind::LostAttribution, why);
        self.pool.stand_ins.values().map(move |&id| Gap { sandbox: Some(id), ..gap.clone() })
    }

    pub(super) fn pool_old_sandboxes(&mut self) {
        let kept = if self.stats.len() > MANY_ROWS { KEPT_WHOLE_IF_LARGE } else { KEPT_WHOLE };
        let ended = self.pool.ended.len();
        if ended <= 2 * kept {
            return;
        }
        let mut moves = Moves::new();
        for id in Vec::from_iter(self.pool.ended.drain(..ended - kept)) {
            if let Some(sandbox) = self.sandboxes.remove(&id) {
                moves.insert(id, self.stand_in_for(sandbox));
            }
        }
        moves.extend(self.pool.stand_ins.values().map(|&id| (id, id)));
        self.phases.retain(|mark| !moves.contains_key(&mark.sandbox));
        self.gates.retain(|id, _| *id == SandboxId::OUTSIDE || self.sandboxes.contains_key(id));
        self.views.retain(|id, _| !moves.contains_key(id));
        self.pool_denials(&moves);
        self.pool_rows(&moves);
        self.pool_refusals(&moves);
        self.pool_confinement(&moves);
        self.release_stacks(Vec::new());
        for mut gap in std::mem::take(&mut self.gaps).into_values() {
            gap.sandbox = gap.sandbox.map(|id| moves.get(&id).copied().unwrap_or(id));
            self.add_gap(gap);
        }
    }

    /// Frees those of these stacks, and of the ones released earlier, that no group of threads has.
    pub(super) fn release_stacks(&mut self, stacks: Vec<StackId>) {
        self.pool.released.extend(stacks);
        let in_use: HashSet<_> = self.confinement().filter_map(|group| group.stack).collect();
        for unused in self.pool.released.extract_if(.., |id| !in_use.contains(id)) {
            self.stacks.remove(&unused);
        }
    }

    fn stand_in_for(&mut self, sandbox: Sandbox) -> SandboxId {
        self.pool.sandboxes += 1;
        let lowest = self.pool.stand_ins.values().min();
        let unused = SandboxId(lowest.map_or(u32::MAX, |lowest| lowest.0 - 1));
        let id = *self.pool.stand_ins.entry(sandbox.runtime.clone()).or_insert(unused);
        let stand_in = self.sandboxes.entry(id).or_insert_with(|| Sandbox {
            id,
            name: Some("(earlier)".into()),
            container_id: None,
            parent: None,
            image: None,
            labels: BTreeMap::new(),
            ..sandbox.clone()
        });
        stand_in.ended = sandbox.ended;
        stand_in.roles_inferred |= sandbox.roles_inferred;
        id
    }

    /// A pooled row stands where the first of its parts did, so the order of appearance is kept.
    fn pool_rows(&mut self, moves: &Moves) {
        let mut pooled = HashMap::<Row, usize>::new();
        let (mut rows, mut kept) = (Vec::<RowStats>::new(), Vec::new());
        for mut stats in std::mem::take(&mut self.stats) {
            let length = rows.len();
            if let Some(&stand_in) = moves.get(&stats.row.sandbox) {
                stats.row.sandbox = stand_in;
                stats.count = stats.count.saturating_add(std::mem::take(&mut stats.in_flight));
                if let Some(&position) = pooled.get(&stats.row) {
                    rows[position].absorb(&stats);
                } else if pooled.len() < MAX_POOLED_ROWS {
                    pooled.insert(stats.row.clone(), length);
                    rows.push(stats);
                } else {
                    self.overflow(GapKind::LostCounts, stand_in, stats.count);
                }
            } else {
                rows.push(stats);
            }
            kept.push(rows.len() > length);
        }
        self.stats = rows;
        self.numbering.retain(&kept);
        self.in_flight.retain(|&id| self.numbering.position(id).is_some());
    }

    /// Keeps those that stopped a thread. The others are still counted in their rows.
    fn pool_refusals(&mut self, moves: &Moves) {
        let mut stops = 0;
        for mut refusal in std::mem::take(&mut self.refusals) {
            if let Some(&stand_in) = moves.get(&refusal.sandbox) {
                if !refusal.action.stops_thread() {
                    continue;
                }
                refusal.sandbox = stand_in;
                stops += 1;
                if stops > MAX_POOLED_STOPS {
                    self.overflow(GapKind::LostEvents, stand_in, 1);
                    continue;
                }
            }
            self.refusals.push(refusal);
        }
    }

    fn pool_denials(&mut self, moves: &Moves) {
        let pooled =
            Vec::from_iter(self.denials.extract_if(.., |it, _| moves.contains_key(&it.sandbox)));
        for (at, (mut denial, count)) in pooled.into_iter().enumerate() {
            denial.sandbox = moves[&denial.sandbox];
            match at < MAX_POOLED_STOPS {
                true => *self.denials.entry(denial).or_default() += count,
                false => self.overflow(GapKind::LostDenials, denial.sandbox, count),
            }
        }
    }

    fn pool_confinement(&mut self, moves: &Moves) {
        let pooled = self.pool.stand_ins.values().filter_map(|id| self.confinement.get(id));
        let mut stacks: HashSet<_> = pooled.flatten().filter_map(|group| group.stack).collect();
        let mut instructions: usize = stacks.iter().map(|&id| self.instructions_in(id)).sum();
        for (id, &stand_in) in moves.iter().filter(|(id, stand_in)| id != stand_in) {
            for group in self.confinement.remove(id).unwrap_or_default() {
                if let Some(stack) = group.stack.filter(|stack| !stacks.contains(stack)) {
                    if instructions > MAX_POOLED_INSTRUCTIONS {
                        self.overflow(GapKind::LostEvents, stand_in, group.threads);
                        continue;
                    }
                    stacks.insert(stack);
                    instructions += self.instructions_in(stack);
                }
                let pooled = self.confinement.entry(stand_in).or_default();
                let has_room = pooled.len() < MAX_POOLED_GROUPS;
                let is_alike = |other: &&mut Confinement| {
                    (&other.role, other.stack, &other.privileges)
                        == (&group.role, group.stack, &group.privileges)
                };
                match pooled.iter_mut().find(is_alike) {
                    Some(alike) => alike.threads = alike.threads.saturating_add(group.threads),
                    None if has_room => pooled.push(Confinement { sandbox: stand_in, ..group }),
                    None => self.overflow(GapKind::LostEvents, stand_in, group.threads),
                }
            }
        }
    }

    fn instructions_in(&self, stack: StackId) -> usize {
        self.stacks.get(&stack).map_or(0, |stack| stack.instructions())
    }

    fn overflow(&mut self, kind: GapKind, stand_in: SandboxId, count: u64) {
        let why = "ended sandboxes did more than fits in memory; a file recorded from their start has it all";
        self.add_gap(Gap { sandbox: Some(stand_in), count: Some(count), ..Gap::new(kind, why) });
    }
}

impl RowStats {
    fn absorb(&mut self, other: &Self) {
        if other.count > 0 && (self.count == 0 || other.first_seen < self.first_seen) {
            self.first_seen = other.first_seen;
        }
        self.count = self.count.saturating_add(other.count);
        self.latency.add(&other.latency);
    }
}
