//! Decides when a sandbox has ended.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::Ordering::SeqCst,
};

use observatory_common::kernel::{SandboxState, SlotStatus};
use observatory_core::model::{Gap, GapKind, Millis, SandboxId};

use super::output::{Allowance, Output};
use crate::{
    bpf::{Clock, SharedMemory, slot},
    collect::Focus,
};

/// A task still runs hooks for a moment after its exit, as its files are closed.
const GRACE_NANOS: u64 = 250_000_000;
/// How long an empty container waits for the command that deletes it.
const DELETE_GRACE_NANOS: u64 = 30_000_000_000;

fn is_empty(id: SandboxId, state: &SandboxState) -> bool {
    id != SandboxId::OUTSIDE && state.joined.load(SeqCst) > 0 && state.alive() == 0
}

/// The sandboxes that have others inside them. Each ends no earlier than those.
fn parents(shared: &SharedMemory) -> HashSet<SandboxId> {
    let parent = |(id, state): (SandboxId, &SandboxState)| {
        let parent = shared.parent(id)?;
        shared.state(parent).last_left_at.fetch_max(state.last_left_at.load(SeqCst), SeqCst);
        Some(parent)
    };
    shared.sandboxes().filter_map(parent).collect()
}

/// Closes the sandboxes whose tasks have all gone. The next tick takes the last of their counts.
pub(crate) fn close_empty(shared: &SharedMemory) {
    let (now, parents) = (Clock::kernel_time(), parents(shared));
    for (id, state) in shared.sandboxes() {
        let awaits_delete = state.awaits_delete.load(SeqCst) != 0;
        let grace = if awaits_delete { DELETE_GRACE_NANOS } else { GRACE_NANOS };
        if is_empty(id, state)
            && !parents.contains(&id)
            && state.kept_open.load(SeqCst) == 0
            && state.last_left_at.load(SeqCst) + grace < now
        {
            state.status.store(SlotStatus::CLOSED.0, SeqCst);
        }
    }
}

/// The sandboxes of which this tick has taken the last counts, in the order of their ids.
pub(crate) fn ended(shared: &SharedMemory, is_last: bool) -> Vec<SandboxId> {
    for (_, state) in shared.sandboxes() {
        // A runtime's command joined it just as it was closed.
        if state.status() == SlotStatus::CLOSED && state.alive() > 0 {
            state.status.store(SlotStatus::OPEN.0, SeqCst);
        }
    }
    if is_last {
        parents(shared);
    }
    let has_ended = |&(id, state): &(SandboxId, &SandboxState)| {
        state.status() == SlotStatus::CLOSED || is_last && is_empty(id, state)
    };
    let mut ended: Vec<_> = shared.sandboxes().filter(has_ended).map(|(id, _)| id).collect();
    ended.sort_unstable();
    ended
}

/// Every new sandbox gets full allowances, so a guest could fill the disk by opening one after another.
#[derive(Default)]
pub(crate) struct NestingBudgets(HashMap<SandboxId, Allowance>);

impl NestingBudgets {
    /// The records of all the sandboxes inside one. Beyond this, no further one opens there.
    const RECORDS: Allowance = Allowance::new(100_000, 150);

    pub(crate) fn charge(
        &mut self,
        shared: &SharedMemory,
        ended: &[SandboxId],
        at: Millis,
        out: &mut Output,
    ) {
        for (id, records) in std::mem::take(&mut out.written)
            .into_iter()
            .filter(|(id, _)| shared.parent(*id).is_some())
        {
            let outermost = shared.sandbox_in(shared.outermost(slot(id)));
            self.0.entry(outermost).or_insert(Self::RECORDS).owe(records, at);
        }
        self.0.retain(|id, allowance| {
            shared.state(*id).refuses_nesting.store((!allowance.spend(0, at)).into(), SeqCst);
            !ended.contains(id)
        });
    }
}

/// How many tasks have joined a sandbox, and how many have left.
type Turnover = (u32, u32);

fn turnover(state: &SandboxState) -> Turnover {
    (state.joined.load(SeqCst), state.left.load(SeqCst))
}

/// Checks each sandbox's count of living tasks against the kernel's list of tasks.
///
/// One exit that we miss would leave the count too high for good, and the recording would wait for
/// ever. A task that is just joining or leaving can look the same, so the count is corrected only
/// if two snapshots in a row find too few, and nobody has joined or left since the first began.
#[derive(Default)]
pub(crate) struct LivenessCheck {
    before: HashMap<SandboxId, Turnover>,
    seen: HashMap<u16, u32>,
    suspects: HashMap<SandboxId, Turnover>,
}

impl LivenessCheck {
    /// Call it before a snapshot.
    pub(crate) fn begin(&mut self, shared: &SharedMemory) {
        self.before = shared.sandboxes().map(|(id, state)| (id, turnover(state))).collect();
        self.seen.clear();
    }

    /// The snapshot has a task of the sandbox in this slot.
    pub(crate) fn saw(&mut self, sandbox: u16) {
        *self.seen.entry(sandbox).or_default() += 1;
    }

    /// Returns whether any count was wrong.
    pub(crate) fn end(&mut self, shared: &SharedMemory, focus: Focus, out: &mut Output) -> bool {
        let (earlier, mut was_wrong) = (std::mem::take(&mut self.suspects), false);
        for (&id, &before) in self.before.iter().filter(|(id, _)| focus.takes(slot(**id))) {
            let (state, seen) = (shared.state(id), self.seen.get(&slot(id)).copied().unwrap_or(0));
            let missing = before.0.wrapping_sub(before.1).saturating_sub(seen);
            if missing == 0 || turnover(state) != before {
                continue;
            }
            if earlier.get(&id) != Some(&before) {
                self.suspects.insert(id, before);
                continue;
            }
            let why = "tasks ended without our seeing it, so their last calls may be missing";
            out.lose(
                Gap { sandbox: Some(id), ..Gap::new(GapKind::MissedRuns, why) },
                missing.into(),
            );
            state.last_left_at.store(Clock::kernel_time(), SeqCst);
            state.left.fetch_add(missing, SeqCst);
            was_wrong = true;
        }
        was_wrong
    }
}
