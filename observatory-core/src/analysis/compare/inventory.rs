//! One side of a comparison: every item of a footprint, with the runs in which it appeared.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Scope, confinement,
    item::{Item, Kind, Value},
    setting::Setting,
    sight::{BlindSpot, Sight},
};
use crate::{
    analysis::{
        primitive,
        seccomp::{self, Filter},
    },
    footprint::{Footprint, Run},
    model::{Gap, GapKind, LeakVerdict, Outcome, Phase, PrimitiveVerdict, Role},
};

/// A run's place in [`Inventory::sights`].
pub type RunIndex = usize;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Presence {
    /// The number of events in each run that has the item.
    pub counts: BTreeMap<RunIndex, u64>,
    pub values: BTreeMap<Value, BTreeSet<RunIndex>>,
    /// Who and when, which the item itself no longer says once it is pooled.
    pub roles: BTreeSet<Role>,
    pub phases: BTreeSet<Phase>,
}

impl Presence {
    pub fn has(&self, value: &Value) -> bool {
        self.values.contains_key(value)
    }

    pub fn is_only_refused(&self) -> bool {
        self.values.keys().all(Value::is_refusal)
    }

    pub fn absorb(&mut self, other: Self) {
        for (run, count) in other.counts {
            let total = self.counts.entry(run).or_default();
            *total = total.saturating_add(count);
        }
        for (value, runs) in other.values {
            self.values.entry(value).or_default().extend(runs);
        }
        self.roles.extend(other.roles);
        self.phases.extend(other.phases);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    pub setting: Setting,
    pub sights: Vec<Sight>,
    pub items: BTreeMap<Item, Presence>,
}

impl Inventory {
    pub fn of(footprint: &Footprint) -> Self {
        let mut inventory = Self { setting: Setting::of(footprint), ..Self::default() };
        footprint.runs().for_each(|run| inventory.add_run(run));
        inventory
    }

    fn add_run(&mut self, run: &Run) {
        let index = self.sights.len();
        let mut sight = Sight::of(run);
        for (row, count) in run.rows().filter(|(row, _)| row.outcome != Outcome::Intercepted) {
            let errno = row.errno.clone().filter(|_| row.outcome == Outcome::Error);
            self.add(index, Item::of(row), Value::Ended(row.outcome, errno), count);
        }
        let mut states = Vec::new();
        for group in seccomp::roles([run]) {
            let (role, filtered) = (&group.role, !matches!(group.filter, Filter::None));
            for privileges in &group.privileges {
                states.extend(confinement::privileges(role, privileges, filtered));
            }
            match &group.filter {
                Filter::Known(ceiling) => states.extend(confinement::allowances(role, ceiling)),
                Filter::Lost => sight.gaps.push(Gap {
                    role: Some(role.clone()),
                    ..Gap::new(GapKind::LostEvents, "a seccomp filter could not be read")
                }),
                Filter::None => {}
            }
        }
        for probe in primitive::verdicts(run) {
            if !matches!(probe.verdict, PrimitiveVerdict::Unknown | PrimitiveVerdict::Skipped) {
                let item = Item::new(Kind::Primitive, None, probe.result.name);
                states.push((item, Value::Primitive(probe.verdict)));
            }
        }
        for leak in run.leaks.iter().filter(|leak| leak.verdict != LeakVerdict::Unknown) {
            states
                .push((Item::new(Kind::Leak, None, leak.name.clone()), Value::Leak(leak.verdict)));
        }
        states.into_iter().for_each(|(item, value)| self.add(index, item, value, 0));
        self.sights.push(sight);
    }

    pub fn add(&mut self, run: RunIndex, item: Item, value: Value, count: u64) {
        let presence = Presence {
            counts: [(run, count)].into(),
            values: [(value, [run].into())].into(),
            roles: item.role.iter().cloned().collect(),
            phases: item.phase.into_iter().collect(),
        };
        self.items.entry(item).or_default().absorb(presence);
    }

    pub fn within(mut self, scope: &Scope) -> Self {
        self.items.retain(|item, _| scope.admits(item));
        self
    }

    /// Joins the items that `forget` makes equal.
    pub fn pool(&mut self, forget: impl Fn(&mut Item)) {
        for (mut item, presence) in std::mem::take(&mut self.items) {
            forget(&mut item);
            self.items.entry(item).or_default().absorb(presence);
        }
    }

    /// The runs that would hold this item, had it happened as `presence` says.
    pub fn witnesses(&self, item: &Item, presence: &Presence) -> BTreeSet<RunIndex> {
        let sees =
            |sight: &Sight| sight.covers(item) && (sight.outcomes || !presence.is_only_refused());
        self.sights.iter().enumerate().filter(|(_, sight)| sees(sight)).map(|(i, _)| i).collect()
    }

    /// Whether the item is here only in runs whose losses may have made it up.
    pub fn may_invent(&self, item: &Item, presence: &Presence) -> bool {
        presence.counts.keys().all(|&run| self.sights[run].may_invent(item))
    }

    /// Where any run is blind, given what the runs of `other` watched.
    pub fn blind_spots(&self, other: &Self) -> Vec<BlindSpot> {
        self.sights.iter().flat_map(|sight| sight.blind_spots(&other.sights)).collect()
    }
}
