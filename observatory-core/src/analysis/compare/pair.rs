//! Judges one item of a diff.
//!
//! A change is stable if it holds in every run of one side and in none of the other. A run that
//! could not have seen an item counts neither for it nor against it.

use std::collections::BTreeSet;

use observatory_support::phrase::{join, number, some_of};

use super::{
    Certainty, Change, Sign,
    confinement::LABEL,
    inventory::{Inventory, Presence, RunIndex},
    rare::RareList,
    risk,
    value::{Value, drop_tighter},
};
use crate::{
    analysis::item::{Item, Kind},
    model::{Outcome, Surface},
};

/// Errors that tell of timing, and so come and go between identical runs.
const TRANSIENT: [&str; 6] = ["EAGAIN", "EINTR", "ETIMEDOUT", "ESRCH", "EBUSY", "ERESTART"];
/// Kernel functions vary so much that fewer runs than this cannot show a change to be stable.
const RUNS_FOR_KFUNCS: usize = 3;
/// A count that moves by less than this is no large change, whatever the ratio.
const LARGE_COUNT: u64 = 100;

/// Naming such conditions would read as if they were newly allowed.
const TIGHTER: &str = "tighter conditions (JSON has them)";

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
}

pub(super) struct Pair<'a> {
    item: &'a Item,
    before: Side<'a>,
    after: Side<'a>,
}

impl<'a> Pair<'a> {
    pub(super) fn new(item: &'a Item, before: &'a Inventory, after: &'a Inventory) -> Self {
        Self { item, before: Side::new(before, item), after: Side::new(after, item) }
    }

    /// A list of rare calls, if each side that has the item has it on its own runtime's list.
    pub(crate) fn rare_list(&self) -> Option<&'static RareList> {
        let lists = [&self.before, &self.after]
            .into_iter()
            .filter_map(|side| Some(side.inventory.rare_list(self.item, side.presence?)));
        lists.collect::<Option<Vec<_>>>()?.pop()
    }

    pub(crate) fn changes(&self, count_factor: Option<f64>) -> Vec<Change> {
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
        let sides = [self.after.presence, self.before.presence].into_iter().flatten();
        let risks = sides.map(|it| risk::of(self.item, it, &Vec::from_iter(it.values.keys())));
        let (interface, risky) = risks.min_by_key(|(_, is_risky)| !is_risky).unwrap_or_default();
        Change {
            change,
            certainty,
            interface,
            risky,
            accept: None,
            item: self.item.clone(),
            runs_before: self.before.runs(),
            runs_after: self.after.runs(),
            before: Vec::new(),
            after: Vec::new(),
            note,
            sandboxes: BTreeSet::new(),
        }
    }

    /// How certain a difference is: the item has `values` in `runs` of the side `here`, and never on
    /// the side `there`.
    fn certainty(
        &self,
        presence: &Presence,
        values: &[&Value],
        runs: &BTreeSet<RunIndex>,
        [here, there]: [&Inventory; 2],
    ) -> Certainty {
        let witnesses = here.witnesses(self.item, values);
        let others = there.witnesses(self.item, values);
        let is_kfunc = self.item.surface == Some(Surface::Kfunc);
        if others.is_empty() || here.may_invent(self.item, presence, values) {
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
        let certainty =
            self.certainty(presence, &Vec::from_iter(presence.values.keys()), &runs, sides);
        let values: Vec<_> = telling(presence).map(|(value, _)| value.to_string()).collect();
        let is_plain =
            presence.has(&Value::Outright) || presence.has(&Value::Ended(Outcome::Ok, None));
        let gists: BTreeSet<_> = telling(presence).map(|(value, _)| value.gist()).collect();
        let is_pooled = self.item.role.is_none() && !presence.roles.is_empty();
        let note = [
            (sign == Sign::Added && !is_plain && !gists.is_empty())
                .then(|| format!("only {}", some_of(&gists, 6))),
            is_pooled.then(|| format!("by {}", some_of(&presence.roles, 4))),
            (runs.len() < sides[0].coverage.len())
                .then(|| format!("in {} of {} runs", runs.len(), sides[0].coverage.len())),
        ];
        let mut change = self.change(sign, certainty, join(note.into_iter().flatten(), "; "));
        *(if sign == Sign::Added { &mut change.after } else { &mut change.before }) = values;
        Some(change)
    }

    /// Outcomes, conditions, settings or verdicts that only one side has.
    fn values(&self, was: &'a Presence, now: &'a Presence) -> Option<Change> {
        if telling(was).next().is_none() || telling(now).next().is_none() {
            return None;
        }
        let (before, after) = (self.before.inventory, self.after.inventory);
        let sees_unlike = before.may_hide_denial(self.item) != after.may_hide_denial(self.item);
        let only = |these: &'a Presence, those: &Presence, sides| -> Vec<(&'a Value, Certainty)> {
            let judge = |(value, runs)| match self.certainty(these, &[value], runs, sides) {
                _ if sees_unlike => (value, Certainty::Uncertain),
                Certainty::Stable if is_transient(value) => (value, Certainty::Unstable),
                certainty => (value, certainty),
            };
            telling(these).filter(|(value, _)| !those.has(value)).map(judge).collect()
        };
        let (lost, gained) = (only(was, now, [before, after]), only(now, was, [after, before]));
        let certainty = lost.iter().chain(&gained).map(|(_, certainty)| *certainty).min()?;
        let mut wider = Vec::from_iter(gained.iter().map(|(value, _)| *value));
        drop_tighter(self.item, &Vec::from_iter(was.values.keys()), &mut wider);
        let is_tighter = wider.is_empty() && !gained.is_empty() && !lost.is_empty();
        let [before, after] = [lost, gained]
            .map(|values| values.iter().map(|(value, _)| value.to_string()).collect());
        let note = if is_tighter { TIGHTER.to_owned() } else { what_changed(was, now) };
        Some(Change { before, after, ..self.change(Sign::Changed, certainty, note) })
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
        let is_blind =
            |side: &Side| side.inventory.coverage.iter().any(|run| !run.covers(self.item, None));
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

/// `refused → ok`, or `now also ENOENT`.
fn what_changed(was: &Presence, now: &Presence) -> String {
    let [was, now] = [was, now]
        .map(|side| telling(side).map(|(value, _)| value.gist()).collect::<BTreeSet<_>>());
    let [lost, gained] = [&was - &now, &now - &was].map(|values| some_of(values, 12));
    match (lost.as_str(), gained.as_str()) {
        ("", "") => "other conditions (JSON has them)".to_owned(),
        ("", _) => format!("now also {gained}"),
        (_, "") => format!("no longer {lost}"),
        _ if was.is_disjoint(&now) => format!("{lost} → {gained}"),
        _ => format!("now also {gained}; no longer {lost}"),
    }
}

/// The values worth comparing. Calls with no known outcome are left out: that one had not returned
/// only shows when the recording ended.
fn telling(presence: &Presence) -> impl Iterator<Item = (&Value, &BTreeSet<RunIndex>)> {
    let is_open =
        |value: &Value| matches!(value, Value::Ended(Outcome::Unfinished | Outcome::Entered, _));
    presence.values.iter().filter(move |(value, _)| !is_open(value))
}

fn is_transient(value: &Value) -> bool {
    let Value::Ended(_, Some(errno)) = value else { return false };
    TRANSIENT.iter().any(|transient| errno.starts_with(transient))
}
