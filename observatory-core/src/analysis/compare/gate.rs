//! `check`: what a footprint has beyond a baseline. Only growth counts, and one run is enough.

use std::collections::BTreeSet;

use super::{
    Baseline, Certainty, Change, Comparison, Scope, Sign, Verdict,
    confinement::{LABEL, NO_SECCOMP, UID},
    inventory::{Inventory, Presence},
    item::{Item, Kind, Value},
    rare::RareList,
    sight::BlindSpot,
};
use crate::{
    footprint::Footprint,
    model::{
        LeakVerdict, PrimitiveVerdict, Surface,
        text::{Text, nearest},
    },
    output::report::format::{join, some_of},
};

/// How many of a baseline's unused lines are searched for the misspelling of each new item.
const MOST_SUSPECTS: usize = 500;

pub fn check(footprint: &Footprint, baseline: &Baseline, scope: &Scope) -> Comparison {
    let mut now = Inventory::of(footprint).within(scope);
    let mut accepted = baseline.inventory(&now);
    let mut result = Comparison::new(Verdict::Within, accepted.setting.contrast(&now.setting));
    if accepted.setting.runtimes_differ(&now.setting) {
        result.notes.push("the baseline is of another runtime".into());
    }
    if now.items.keys().any(|item| !is_gated(item)) {
        result.notes.push("kernel functions vary too much to gate; `diff` compares them".into());
    }
    now.items.retain(|item, _| is_gated(item));
    let matters = |spot: &BlindSpot| {
        scope.overlaps(spot) && spot.surface != Some(Surface::Kfunc) && !baseline.ignores_all(spot)
    };
    result.add_blind_spots("baseline", accepted.blind_spots(&now).into_iter().filter(matters));
    result.add_blind_spots("recording", now.blind_spots(&accepted).into_iter().filter(matters));

    for (item, presence) in &mut now.items {
        presence.values.retain(|value, _| !baseline.ignores(item, value));
    }
    now.items.retain(|_, presence| !presence.values.is_empty());
    if !accepted.setting.phases_agree(&now.setting) {
        [&mut accepted, &mut now].into_iter().for_each(|side| side.pool(|item| item.phase = None));
    }
    let known = Accepted::new(accepted, &now);
    for (item, presence) in &now.items {
        if let Some(change) = known.growth(item, presence, &now) {
            let list = RareList::covering(&now.setting.runtimes, item, presence);
            // A refusal that turns into use is a filter's doing, and no accident of timing.
            let is_excusable = !scope.strict && change.change == Sign::Added;
            result.add(change, list.filter(|_| is_excusable));
        }
    }
    result.conclude(Verdict::Grew)
}

pub(super) fn is_gated(item: &Item) -> bool {
    item.surface != Some(Surface::Kfunc)
}

/// Whether this state is any exposure at all, and so needs a line in a baseline.
pub(super) fn is_exposure(value: &Value) -> bool {
    match value {
        Value::Primitive(verdict) => exposure(*verdict) > 0,
        Value::Leak(verdict) => *verdict == LeakVerdict::Leaked,
        _ => true,
    }
}

/// How much of the host kernel a primitive reaches.
fn exposure(verdict: PrimitiveVerdict) -> u8 {
    match verdict {
        PrimitiveVerdict::Direct => 3,
        PrimitiveVerdict::HostRefused => 2,
        PrimitiveVerdict::Relayed => 1,
        _ => 0,
    }
}

/// People edit baselines, so letter case does not matter in them, but in a path.
fn fold_case(item: &mut Item) {
    let lower = |text: &mut Text| *text = text.to_lowercase().into();
    item.role.iter_mut().map(|role| &mut role.0).chain(&mut item.detail).for_each(lower);
    if item.surface != Some(Surface::Path) {
        lower(&mut item.name);
    }
}

fn folded(item: &Item) -> Item {
    let mut item = item.clone();
    fold_case(&mut item);
    item
}

struct Accepted {
    inventory: Inventory,
    /// Items that the recording lacks, among which may be a misspelling of one that it has.
    unmatched: Vec<Item>,
    /// Roles that the baseline lets call anything, since none of their threads had a filter.
    unfiltered: BTreeSet<Item>,
}

impl Accepted {
    fn new(mut inventory: Inventory, now: &Inventory) -> Self {
        let present: BTreeSet<_> = now.items.keys().map(folded).collect();
        let is_typed = inventory.setting.runs.is_empty();
        let unmatched = inventory.items.keys().filter(|item| !present.contains(&folded(item)));
        let unmatched = unmatched.filter(|_| is_typed).take(MOST_SUSPECTS).cloned().collect();
        inventory.pool(fold_case);
        let items = || inventory.items.keys();
        let filtered: BTreeSet<_> =
            items().filter(|item| item.kind == Kind::Allow).map(|item| &item.role).collect();
        let unfiltered = items().filter(|item| item.name == NO_SECCOMP);
        let unfiltered =
            unfiltered.filter(|item| !filtered.contains(&item.role)).cloned().collect();
        Self { inventory, unmatched, unfiltered }
    }

    fn growth(&self, item: &Item, presence: &Presence, now: &Inventory) -> Option<Change> {
        let key = folded(item);
        let no_filter = Item::new(Kind::Privilege, key.role.as_ref(), NO_SECCOMP);
        if item.kind == Kind::Allow && self.unfiltered.contains(&no_filter) {
            return None;
        }
        let known = self.inventory.items.get(&key);
        let was: Vec<&Value> = known.iter().flat_map(|known| known.values.keys()).collect();
        let grown: Vec<_> = presence.values.keys().filter(|now| !covers(&key, &was, now)).collect();
        let is_undecided = |value: &&Value| **value == Value::Undecided;
        let is_doubtful = grown.iter().all(is_undecided)
            || self.inventory.witnesses(item, presence).is_empty()
            || now.may_invent(item, presence);
        let [before, after] = [&was, &grown].map(|values| {
            values
                .iter()
                .map(ToString::to_string)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
        });
        let news = match grown.first()? {
            Value::Ended(..) if known.is_some() => {
                Some("was refused; now reaches the kernel".into())
            }
            Value::Ended(..) => presence.is_only_refused().then(|| "refused by seccomp".into()),
            Value::Outright if known.is_none() => None,
            Value::Term(_) if known.is_some() && item.kind == Kind::Allow => {
                Some(format!("now also {}", some_of(&after, 3)))
            }
            _ if known.is_some() => {
                Some(format!("{} → {}", some_of(&before, 4), join(&after, ", ")))
            }
            _ => Some(some_of(&after, 3)),
        };
        let (runs, all_runs) = (presence.counts.len(), now.sights.len());
        let note = [
            news,
            (all_runs > 1).then(|| format!("in {runs} of {all_runs} runs")),
            self.misspelling(item).filter(|_| known.is_none()),
        ];
        Some(Change {
            change: if known.is_some() { Sign::Changed } else { Sign::Added },
            certainty: if is_doubtful { Certainty::Uncertain } else { Certainty::Stable },
            item: item.clone(),
            runs_before: known.map_or(0, |known| known.counts.len()),
            runs_after: runs,
            before,
            after,
            note: join(note.into_iter().flatten(), "; "),
        })
    }

    /// Roles, hooks and paths have no fixed list against which to check a baseline's spelling.
    fn misspelling(&self, item: &Item) -> Option<String> {
        let has_fixed_names = item.abi.is_some() || item.kind == Kind::Privilege;
        let (typed, meant) = self.unmatched.iter().find_map(|other| {
            let pair = if other.name == item.name {
                let is_alike = Item { role: item.role.clone(), ..other.clone() } == *item;
                other.role.as_deref().zip(item.role.as_deref()).filter(|_| is_alike)
            } else {
                let is_alike = Item { name: item.name.clone(), ..other.clone() } == *item;
                (is_alike && !has_fixed_names).then_some((&*other.name, &*item.name))
            };
            pair.filter(|&(typed, meant)| nearest(typed, [meant]).is_some())
        })?;
        Some(format!("the baseline has {typed}: did you mean {meant}?"))
    }
}

/// Whether a baseline in which the item has the states `was` lets it have the state `now`.
fn covers(item: &Item, was: &[&Value], now: &Value) -> bool {
    let has_term = |term: &Text| {
        was.iter().any(|was| matches!(was, Value::Term(known) if known.eq_ignore_ascii_case(term)))
    };
    match now {
        _ if !is_exposure(now) => true,
        Value::Ended(..) => was.iter().any(|was| now.is_refusal() || !was.is_refusal()),
        // Another uid or label is growth only if it is the one that lifts all limits.
        Value::Term(uid) if item.kind == Kind::Privilege && item.name == UID => {
            *uid != "0" || has_term(uid)
        }
        Value::Term(label) if item.kind == Kind::Privilege && item.name == LABEL => {
            !label.contains("unconfined") || was.is_empty() || has_term(label)
        }
        Value::Term(term) => has_term(term) || was.contains(&&Value::Outright),
        Value::Primitive(now) => was
            .iter()
            .any(|was| matches!(was, Value::Primitive(was) if exposure(*was) >= exposure(*now))),
        _ => was.contains(&now) || was.contains(&&Value::Outright),
    }
}
