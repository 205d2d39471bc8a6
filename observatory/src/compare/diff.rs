//! What changed between two footprints.
//!
//! A change is stable if it holds in every run of one side and in none of the other. A run that
//! could not have seen an item counts neither for it nor against it.

use std::collections::BTreeSet;

use super::{
    Certainty, Change, Comparison, Scope, Sign, Verdict,
    comparison::CeilingSize,
    confinement::LABEL,
    inventory::{Inventory, Presence, RunIndex},
    item::{Item, Kind, Value},
    rare::RareList,
};
use crate::{
    footprint::Footprint,
    model::{Abi, Outcome, Role, Surface},
    report::format::{join, number, some_of},
};

/// Errors that tell of timing, and so come and go between identical runs.
const TRANSIENT: [&str; 6] = ["EAGAIN", "EINTR", "ETIMEDOUT", "ESRCH", "EBUSY", "ERESTART"];
/// Kernel functions vary so much that fewer runs than this cannot show a change to be stable.
const RUNS_FOR_KFUNCS: usize = 3;
/// A count that moves by less than this is no large change, whatever the ratio.
const LARGE_COUNT: u64 = 100;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub scope: Scope,
    /// Also report counts that changed by at least this factor.
    pub count_factor: Option<f64>,
    pub pool_roles: bool,
    pub pool_phases: bool,
}

pub fn diff(before: &Footprint, after: &Footprint, options: &Options) -> Comparison {
    let scope = &options.scope;
    let [mut before, mut after] = [before, after].map(|side| Inventory::of(side).within(scope));
    let mut comparison = Comparison::new(Verdict::Same, before.setting.contrast(&after.setting));
    for (name, side, other) in [("before", &before, &after), ("after", &after, &before)] {
        let spots = side.blind_spots(other).into_iter();
        comparison.add_blind_spots(name, spots.filter(|spot| scope.overlaps(spot)));
    }
    let unlike_runtimes = before.setting.runtimes_differ(&after.setting);
    if unlike_runtimes {
        comparison.notes.push("use is compared without role, since the runtimes differ".into());
    }
    let pool_phases = options.pool_phases || !before.setting.phases_agree(&after.setting);
    for side in [&mut before, &mut after] {
        side.pool(|item| {
            let pool_roles = options.pool_roles || (unlike_runtimes && item.kind == Kind::Use);
            item.role.take_if(|_| pool_roles);
            item.phase.take_if(|_| pool_phases);
        });
    }
    comparison.ceilings = ceiling_sizes(&before, &after);
    fold_lone_roles(&mut before, &mut after);

    let items: BTreeSet<_> = before.items.keys().chain(after.items.keys()).collect();
    for item in items {
        let pair = Pair { item, before: Side::new(&before, item), after: Side::new(&after, item) };
        let rare = [&pair.before, &pair.after].map(|side| side.rare_list(item));
        let is_rare = |side: &Side, list: Option<_>| side.presence.is_none() || list.is_some();
        let is_rare = is_rare(&pair.before, rare[0]) && is_rare(&pair.after, rare[1]);
        let list = rare[1].or(rare[0]).filter(|_| is_rare && !scope.strict);
        for change in pair.changes(options.count_factor) {
            comparison.add(change, list);
        }
    }
    comparison.conclude(Verdict::Differs)
}

fn ceiling_sizes(before: &Inventory, after: &Inventory) -> Vec<CeilingSize> {
    fn open(side: &Inventory) -> impl Iterator<Item = &Option<Role>> {
        let native = |item: &&Item| item.kind == Kind::Allow && item.abi == Some(Abi::X86_64);
        side.items.keys().filter(native).map(|item| &item.role)
    }
    let size = |side, role| Some(open(side).filter(|&of| of == role).count()).filter(|&n| n > 0);
    let roles: BTreeSet<_> = open(before).chain(open(after)).collect();
    let sizes = |role| CeilingSize {
        role: Option::clone(role),
        before: size(before, role),
        after: size(after, role),
    };
    roles.into_iter().map(sizes).collect()
}

/// A filter that only one side has would list hundreds of calls as added, when the news is that
/// there is a filter. So would the privileges of a role that only one side has.
fn fold_lone_roles(before: &mut Inventory, after: &mut Inventory) {
    let roles = |side: &Inventory, kind| -> BTreeSet<Option<Role>> {
        side.items.keys().filter(|item| item.kind == kind).map(|item| item.role.clone()).collect()
    };
    for kind in [Kind::Allow, Kind::Privilege] {
        let shared = &roles(before, kind) & &roles(after, kind);
        for side in [&mut *before, &mut *after] {
            side.pool(|item| {
                if item.kind == kind && !shared.contains(&item.role) {
                    let name = if kind == Kind::Allow { "the filter" } else { "the role" };
                    *item = Item::new(kind, item.role.as_ref(), name);
                }
            });
            for (item, presence) in &mut side.items {
                if item.kind == kind && !shared.contains(&item.role) {
                    let runs = presence.counts.keys().copied().collect();
                    presence.values = [(Value::Outright, runs)].into();
                }
            }
        }
    }
}

/// One side's view of one item.
struct Side<'a> {
    inventory: &'a Inventory,
    presence: Option<&'a Presence>,
}

impl<'a> Side<'a> {
    fn new(inventory: &'a Inventory, item: &Item) -> Self {
        Self { inventory, presence: inventory.items.get(item) }
    }

    fn runs(&self) -> usize {
        self.presence.map_or(0, |presence| presence.counts.len())
    }

    fn rare_list(&self, item: &Item) -> Option<&'static RareList> {
        RareList::covering(&self.inventory.setting.runtimes, item, self.presence?)
    }
}

struct Pair<'a> {
    item: &'a Item,
    before: Side<'a>,
    after: Side<'a>,
}

impl Pair<'_> {
    fn changes(&self, count_factor: Option<f64>) -> Vec<Change> {
        let changes = match (self.before.presence, self.after.presence) {
            (Some(was), Some(now)) => {
                [self.values(was, now), count_factor.and_then(|by| self.counts(was, now, by))]
            }
            (None, Some(now)) => [self.one_sided(Sign::Added, now), None],
            (Some(was), None) => [self.one_sided(Sign::Removed, was), None],
            (None, None) => [None, None],
        };
        changes.into_iter().flatten().collect()
    }

    fn change(&self, change: Sign, certainty: Certainty, note: String) -> Change {
        Change {
            change,
            certainty,
            item: self.item.clone(),
            runs_before: self.before.runs(),
            runs_after: self.after.runs(),
            before: Vec::new(),
            after: Vec::new(),
            note,
        }
    }

    /// How far to believe that `here` has, in `runs`, something that `there` never has.
    fn certainty(
        &self,
        presence: &Presence,
        runs: &BTreeSet<RunIndex>,
        [here, there]: [&Inventory; 2],
    ) -> Certainty {
        let witnesses = here.witnesses(self.item, presence);
        let others = there.witnesses(self.item, presence);
        let is_kfunc = self.item.surface == Some(Surface::Kfunc);
        if others.is_empty() || here.may_invent(self.item, presence) {
            Certainty::Uncertain
        } else if !witnesses.is_subset(runs)
            || (is_kfunc && runs.len().min(others.len()) < RUNS_FOR_KFUNCS)
        {
            Certainty::Unstable
        } else {
            Certainty::Stable
        }
    }

    fn one_sided(&self, sign: Sign, presence: &Presence) -> Option<Change> {
        // A probe that only one side ran, or a label that only one could read, is no change.
        let is_label = self.item.kind == Kind::Privilege && self.item.name == LABEL;
        if is_label || matches!(self.item.kind, Kind::Primitive | Kind::Leak) {
            return None;
        }
        let mut sides = [self.after.inventory, self.before.inventory];
        if sign == Sign::Removed {
            sides.reverse();
        }
        let runs = presence.counts.keys().copied().collect();
        let certainty = self.certainty(presence, &runs, sides);
        let values: Vec<_> = telling(presence).map(|(value, _)| value.to_string()).collect();
        let is_plain =
            presence.has(&Value::Outright) || presence.has(&Value::Ended(Outcome::Ok, None));
        let is_pooled = self.item.role.is_none();
        let note = [
            (!is_plain && !values.is_empty()).then(|| format!("only {}", some_of(&values, 6))),
            is_pooled.then(|| format!("by {}", some_of(&presence.roles, 4))),
            (runs.len() < sides[0].sights.len())
                .then(|| format!("in {} of {} runs", runs.len(), sides[0].sights.len())),
        ];
        let mut change = self.change(sign, certainty, join(note.into_iter().flatten(), "; "));
        *(if sign == Sign::Added { &mut change.after } else { &mut change.before }) = values;
        Some(change)
    }

    /// Outcomes, conditions, settings or verdicts that only one side has.
    fn values(&self, was: &Presence, now: &Presence) -> Option<Change> {
        if telling(was).next().is_none() || telling(now).next().is_none() {
            return None;
        }
        let only = |these: &Presence, those: &Presence, sides| -> Vec<(Certainty, String)> {
            let judge = |(value, runs): (&Value, _)| match self.certainty(these, runs, sides) {
                Certainty::Stable if is_transient(value) => {
                    (Certainty::Unstable, value.to_string())
                }
                certainty => (certainty, value.to_string()),
            };
            telling(these).filter(|(value, _)| !those.has(value)).map(judge).collect()
        };
        let (before, after) = (self.before.inventory, self.after.inventory);
        let (lost, gained) = (only(was, now, [before, after]), only(now, was, [after, before]));
        let certainty = lost.iter().chain(&gained).map(|(certainty, _)| *certainty).min()?;
        let [lost, gained] = [lost, gained].map(|all| Vec::from_iter(all.into_iter().map(|v| v.1)));
        let list = |values: &[String]| some_of(values, 12);
        let note = match (&lost[..], &gained[..]) {
            ([], _) => format!("now also {}", list(&gained)),
            (_, []) => format!("no longer {}", list(&lost)),
            _ if lost.len() == telling(was).count() => {
                format!("{} → {}", list(&lost), list(&gained))
            }
            _ => format!("now also {}; no longer {}", list(&gained), list(&lost)),
        };
        Some(Change { before: lost, after: gained, ..self.change(Sign::Changed, certainty, note) })
    }

    fn counts(&self, was: &Presence, now: &Presence, factor: f64) -> Option<Change> {
        let spread = |presence: &Presence| {
            let mut counts: Vec<u64> = presence.counts.values().copied().collect();
            counts.sort_unstable();
            [counts[0], counts[counts.len() / 2], counts[counts.len() - 1]]
        };
        let ([was_least, before, was_most], [now_least, after, now_most]) =
            (spread(was), spread(now));
        let is_large = before.abs_diff(after) >= LARGE_COUNT
            && before.max(after) as f64 >= before.min(after) as f64 * factor;
        let is_blind = |side: &Side| side.inventory.sights.iter().any(|s| !s.covers(self.item));
        let certainty = if is_blind(&self.before) || is_blind(&self.after) {
            Certainty::Uncertain
        } else if was_most < now_least || now_most < was_least {
            Certainty::Stable
        } else {
            Certainty::Unstable
        };
        let note = format!("count {} → {} a run", number(before), number(after));
        is_large.then(|| Change {
            before: vec![before.to_string()],
            after: vec![after.to_string()],
            ..self.change(Sign::Changed, certainty, note)
        })
    }
}

/// The values worth comparing. That a call had not returned tells only when the recording ended.
fn telling(presence: &Presence) -> impl Iterator<Item = (&Value, &BTreeSet<RunIndex>)> {
    let is_open =
        |value: &Value| matches!(value, Value::Ended(Outcome::Unfinished | Outcome::Entered, _));
    presence.values.iter().filter(move |(value, _)| !is_open(value))
}

fn is_transient(value: &Value) -> bool {
    let Value::Ended(_, Some(errno)) = value else { return false };
    TRANSIENT.iter().any(|transient| errno.starts_with(transient))
}
