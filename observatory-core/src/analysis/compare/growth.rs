//! Judges one item of a `check`: whether it goes beyond what the baseline accepts.

use std::collections::BTreeSet;

use observatory_support::phrase::{join, nearest, some_of};

use super::{
    Certainty, Change, Sign,
    confinement::{LABEL, NO_SECCOMP, UID},
    inventory::{Inventory, Presence},
    risk,
    value::{Value, drop_tighter, exposure, is_exposure},
};
use crate::{
    analysis::item::{Item, Kind},
    model::{Outcome, Surface, Text},
};

/// How many of a baseline's unused lines are searched for the misspelling of each new item.
const MOST_SUSPECTS: usize = 500;

/// People edit baselines, so letter case is ignored in everything except paths.
fn fold_case(item: &mut Item) {
    let lower = |text: &mut Text| *text = text.to_lowercase().into();
    item.role.iter_mut().map(|role| &mut role.0).chain(&mut item.detail).for_each(lower);
    if item.surface != Some(Surface::Path) {
        lower(&mut item.name);
    }
}

pub(super) fn folded(item: &Item) -> Item {
    let mut item = item.clone();
    fold_case(&mut item);
    item
}

pub(super) struct Accepted {
    inventory: Inventory,
    /// Items that the recording lacks, among which may be a misspelling of one that it has.
    unmatched: Vec<Item>,
    /// Roles that the baseline lets call anything, since none of their threads had a filter.
    unfiltered: BTreeSet<Item>,
}

impl Accepted {
    /// `is_typed` if it comes from a text baseline, which may be misspelt.
    pub(super) fn new(mut inventory: Inventory, now: &Inventory, is_typed: bool) -> Self {
        let present: BTreeSet<_> = now.items.keys().map(folded).collect();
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

    /// The change, and the first state that has grown. `all_runs` is the number of runs in the
    /// recording, of which `now` may be a part.
    pub(crate) fn growth<'a>(
        &self,
        item: &Item,
        presence: &'a Presence,
        now: &Inventory,
        all_runs: usize,
    ) -> Option<(Change, &'a Value)> {
        let key = folded(item);
        let no_filter = Item::new(Kind::Privilege, key.role.as_ref(), NO_SECCOMP);
        if item.kind == Kind::Allow && self.unfiltered.contains(&no_filter) {
            return None;
        }
        let known = self.inventory.items.get(&key);
        let was: Vec<&Value> = known.iter().flat_map(|known| known.values.keys()).collect();
        let mut grown: Vec<_> =
            presence.values.keys().filter(|now| !covers(&key, &was, now)).collect();
        drop_tighter(&key, &was, &mut grown);
        let first = *grown.first()?;
        let was_denied = was.iter().any(|was| was.is_denial(item));
        let is_undecided = |value: &&Value| **value == Value::Undecided;
        let is_doubtful = grown.iter().all(is_undecided)
            || self.inventory.witnesses(item, &grown).is_empty()
            || now.may_invent(item, presence, &grown)
            || was_denied && now.may_hide_denial(item) && !self.inventory.may_hide_denial(item);
        let [before, after] = [&was, &grown].map(|values| {
            values
                .iter()
                .map(ToString::to_string)
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect::<Vec<_>>()
        });
        let news = match first {
            Value::Ended(..) if was_denied => Some("was denied; now granted".into()),
            Value::Ended(..) if known.is_some() => {
                Some("was refused; now reaches the kernel".into())
            }
            Value::Ended(Outcome::Intercepted, _) => {
                Some("an attempt that the runtime caught".into())
            }
            Value::Ended(..) => presence.is_only_refused().then(|| "refused by seccomp".into()),
            Value::Outright if known.is_none() => None,
            Value::When(_) if known.is_some() => Some(format!("now also {}", some_of(&after, 3))),
            _ if known.is_some() => {
                Some(format!("{} → {}", some_of(&before, 4), join(&after, ", ")))
            }
            _ => Some(some_of(&after, 3)),
        };
        let runs = presence.counts.len();
        let note = [
            news,
            (all_runs > 1).then(|| format!("in {runs} of {all_runs} runs")),
            self.misspelling(item).filter(|_| known.is_none()),
        ];
        let (interface, risky) = risk::of(item, presence, &grown);
        let change = Change {
            interface,
            risky,
            accept: None,
            change: if known.is_some() { Sign::Changed } else { Sign::Added },
            certainty: if is_doubtful { Certainty::Uncertain } else { Certainty::Stable },
            item: item.clone(),
            runs_before: known.map_or(0, |known| known.counts.len()),
            runs_after: runs,
            before,
            after,
            note: join(note.into_iter().flatten(), "; "),
            sandboxes: now.sandboxes(presence, &grown),
        };
        Some((change, first))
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
pub(super) fn covers(item: &Item, was: &[&Value], now: &Value) -> bool {
    let has_term = |term: &Text| {
        was.iter().any(|was| matches!(was, Value::Term(known) if known.eq_ignore_ascii_case(term)))
    };
    match now {
        _ if !is_exposure(now) => true,
        Value::Ended(outcome, _) => was.iter().any(|was| match outcome {
            Outcome::Refused | Outcome::Intercepted => true,
            Outcome::Ok => !was.is_refusal() && !was.is_denial(item),
            _ => !was.is_refusal(),
        }),
        // Another uid or label is growth only if it is the one that lifts all limits.
        Value::Term(uid) if item.kind == Kind::Privilege && item.name == UID => {
            !now.lifts_limits() || has_term(uid)
        }
        Value::Term(label) if item.kind == Kind::Privilege && item.name == LABEL => {
            !now.lifts_limits() || was.is_empty() || has_term(label)
        }
        Value::When(now) => was.iter().any(|was| match was {
            Value::When(was) => was.eq_ignore_ascii_case(now),
            other => **other == Value::Outright,
        }),
        Value::Term(term) => has_term(term) || was.contains(&&Value::Outright),
        Value::Primitive(now) => was
            .iter()
            .any(|was| matches!(was, Value::Primitive(was) if exposure(*was) >= exposure(*now))),
        _ => was.contains(&now) || was.contains(&&Value::Outright),
    }
}
