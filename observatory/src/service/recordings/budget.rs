//! How much of the recordings one sandbox may take. Without a budget, its flood would have the history
//! of all the others deleted.

use std::collections::HashMap;

use observatory_core::{
    files::Record,
    model::{Millis, SandboxId},
};

use super::retention::Retention;

/// What one count of a tick takes in a compressed file.
pub(crate) const COUNT_BYTES: usize = 3;
/// An ordinary program's start fits in this, however small `--max-size` is.
const LEAST_BURST: u64 = 16 << 10;

/// About what a record takes in a compressed file. Those that a guest cannot multiply are free.
pub(crate) fn cost(record: &Record) -> usize {
    match record {
        Record::Row(row) => 16 + row.detail.as_ref().map_or(0, |detail| detail.len()),
        Record::Task(event) => 24 + event.command.as_ref().map_or(0, |command| command.len()),
        Record::Refusal(refusal) => 32 + refusal.call.len(),
        Record::Denial { denial, .. } => 32 + denial.object.as_ref().map_or(0, |it| it.len()),
        Record::Confinement { groups, .. } => 16 * groups.len(),
        Record::Stack { filters, .. } => 4 * filters.instructions(),
        _ => 0,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Room {
    Ample,
    /// Half of the budget is spent. Counts are written less often, which loses none.
    Tight,
    /// Records are left out.
    Spent,
}

struct Account {
    spent: f64,
    refilled: Millis,
    has_lost: bool,
}

/// A sandbox may take a sixteenth of `--max-size` at once, and half of it over the time of `--keep`.
pub(crate) struct Budgets {
    burst: f64,
    bytes_per_milli: f64,
    accounts: HashMap<SandboxId, Account>,
    /// The sandboxes that have had their first loss since [`Self::take_losers`] was last called.
    losers: Vec<SandboxId>,
}

impl Budgets {
    pub(crate) fn new(Retention { keep, max_bytes, .. }: Retention) -> Self {
        Self {
            burst: (max_bytes / 16).max(LEAST_BURST) as f64,
            bytes_per_milli: (max_bytes / 2) as f64 / keep.as_millis().max(1) as f64,
            accounts: HashMap::new(),
            losers: Vec::new(),
        }
    }

    pub(crate) fn room(&mut self, sandbox: SandboxId, now: Millis) -> Room {
        let Some(account) = self.accounts.get_mut(&sandbox) else { return Room::Ample };
        let refill = now.0.saturating_sub(account.refilled.0) as f64 * self.bytes_per_milli;
        (account.spent, account.refilled) = ((account.spent - refill).max(0.0), now);
        match account.spent / self.burst {
            ..0.5 => Room::Ample,
            ..1.0 => Room::Tight,
            _ => Room::Spent,
        }
    }

    /// The tasks outside any sandbox are the user's own target, and have no budget.
    pub(crate) fn spend(&mut self, sandbox: SandboxId, bytes: usize, now: Millis) {
        if sandbox != SandboxId::OUTSIDE && bytes > 0 {
            let new = Account { spent: 0.0, refilled: now, has_lost: false };
            self.accounts.entry(sandbox).or_insert(new).spent += bytes as f64;
        }
    }

    /// Notes that something of the sandbox was left out.
    pub(crate) fn note_loss(&mut self, sandbox: SandboxId) {
        if let Some(account) = self.accounts.get_mut(&sandbox).filter(|it| !it.has_lost) {
            account.has_lost = true;
            self.losers.push(sandbox);
        }
    }

    pub(crate) fn take_losers(&mut self) -> Vec<SandboxId> {
        std::mem::take(&mut self.losers)
    }

    pub(crate) fn forget(&mut self, sandbox: SandboxId) {
        self.accounts.remove(&sandbox);
    }
}
