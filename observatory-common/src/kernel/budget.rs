//! Keeps one sandbox from using up a table or a ring that all sandboxes share.
//!
//! A sandbox may take more only while it holds less than twice what is still free. So a sandbox that
//! floods gets two thirds of what the others leave, and a further flood only two thirds of the rest.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Shared;

/// Something of which there is a fixed amount for all sandboxes together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resource(u32);

impl Resource {
    /// Bytes of reports that the host has not read.
    pub const REPORTS: Self = Self(0);
    /// Bytes of single events that the host has not read.
    pub const TRACES: Self = Self(1);
    /// Entries in the hash map of followed tasks. A zombie still has one.
    pub const TASKS: Self = Self(2);
    /// Strings that were interned since the last tick.
    pub const STRINGS: Self = Self(3);
    const COUNT: usize = 8;

    /// Keys in one generation's shared table of counts.
    #[inline(always)]
    pub const fn detailed_keys(generation: u32) -> Self {
        Self(4 + (generation & 1))
    }

    /// Keys in one generation's table of counts that have no detail.
    #[inline(always)]
    pub const fn coarse_keys(generation: u32) -> Self {
        Self(6 + (generation & 1))
    }
}

/// How much of each resource is held: by the sandbox in one slot, or by all together.
#[repr(transparent)]
#[derive(Default)]
pub struct Usage([AtomicU32; Resource::COUNT]);

impl Usage {
    #[inline(always)]
    fn of(&self, resource: Resource) -> &AtomicU32 {
        &self.0[resource.0 as usize % Resource::COUNT]
    }
}

/// One sandbox's account for one resource.
#[derive(Clone, Copy)]
pub struct Budget<'a> {
    own: &'a AtomicU32,
    total: &'a AtomicU32,
}

impl Shared {
    #[inline(always)]
    pub fn budget(&self, slot: u16, resource: Resource) -> Budget<'_> {
        Budget { own: self.sandbox(slot).usage.of(resource), total: self.usage.of(resource) }
    }
}

impl Budget<'_> {
    /// Whether the sandbox may take more, if all sandboxes together have `capacity`.
    #[inline(always)]
    pub fn has_room(self, capacity: u32) -> bool {
        self.own.load(Relaxed) / 2 < capacity.saturating_sub(self.total.load(Relaxed))
    }

    #[inline(always)]
    pub fn take(self, amount: u32) {
        self.total.fetch_add(amount, Relaxed);
        self.own.fetch_add(amount, Relaxed);
    }

    #[inline(always)]
    pub fn give_back(self, amount: u32) {
        self.own.fetch_sub(amount, Relaxed);
        self.total.fetch_sub(amount, Relaxed);
    }

    /// How much the sandbox holds.
    pub fn held(self) -> u32 {
        self.own.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_two_thirds_and_a_hundred_floods_at_once_leave_room() {
        const CAPACITY: u32 = 30_000;
        let (total, sandboxes) = (AtomicU32::new(0), [const { AtomicU32::new(0) }; 101]);
        let [quiet, floods @ ..] = sandboxes.each_ref().map(|own| Budget { own, total: &total });
        let flood = |budgets: &[Budget]| {
            for budget in budgets.iter().cycle().take(CAPACITY as usize * 2) {
                budget.take(budget.has_room(CAPACITY).into());
            }
        };
        flood(&floods[..1]);
        assert_eq!(total.load(Relaxed), 20_000);
        floods[0].give_back(floods[0].held());
        flood(&floods);
        quiet.take(50);
        assert!(quiet.has_room(CAPACITY) && !floods[0].has_room(CAPACITY));
    }
}
