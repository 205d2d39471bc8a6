//! The records that the collector has made and not yet handed over, and its budgets for making more.

use std::collections::BTreeMap;

use observatory_core::{
    files::Record,
    model::{Gap, Millis, SandboxId},
};

#[derive(Default)]
pub(crate) struct Output {
    records: Vec<Record>,
    losses: BTreeMap<Gap, u64>,
    /// How many records each sandbox has had since this was last taken.
    pub written: BTreeMap<SandboxId, u64>,
}

impl Output {
    pub(crate) fn push(&mut self, record: Record) {
        record.sandbox().into_iter().for_each(|id| *self.written.entry(id).or_default() += 1);
        self.records.push(record);
    }

    /// Notes a loss. Those of one kind become one record at the next tick.
    pub(crate) fn lose(&mut self, gap: Gap, count: u64) {
        *self.losses.entry(gap).or_default() += count;
    }

    pub(crate) fn report_losses(&mut self) {
        let losses = std::mem::take(&mut self.losses);
        self.records.extend(
            losses.into_iter().map(|(gap, count)| Record::Gap(Gap { count: Some(count), ..gap })),
        );
    }

    pub(crate) fn take(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.records)
    }
}

/// A budget that starts full and refills with time. It keeps a sandbox from filling the disk.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    burst: u64,
    per_second: u64,
    /// What is missing from a full budget, in thousandths. It can be more than the whole.
    owed: u64,
    refilled: Millis,
}

impl Allowance {
    pub(crate) const fn new(burst: u64, per_second: u64) -> Self {
        Self { burst, per_second, owed: 0, refilled: Millis(0) }
    }

    /// For what has been spent already, whatever was left.
    pub(crate) fn owe(&mut self, amount: u64, at: Millis) {
        self.spend(0, at);
        self.owed += amount * 1000;
    }

    /// Spends `amount`, if anything is left at this time.
    pub(crate) fn spend(&mut self, amount: u64, at: Millis) -> bool {
        let elapsed = at.0.saturating_sub(self.refilled.0);
        self.owed = self.owed.saturating_sub(elapsed * self.per_second);
        self.refilled = self.refilled.max(at);
        let is_left = self.owed < self.burst * 1000;
        self.owed += if is_left { amount * 1000 } else { 0 };
        is_left
    }
}
