//! The result of `diff` or `check`, and its wording, which text, Markdown and the TUI share.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    item::{Item, Kind},
    rare::RareList,
    sight::BlindSpot,
};
use crate::{
    model::{Abi, Phase, Role, vocabulary},
    output::report::format::{join, plural},
};

vocabulary! {
    Verdict {
        Same = "same",
        Differs = "differs",
        /// Nothing grew beyond the baseline.
        Within = "within",
        Grew = "grew",
        /// Nothing certain was found, but a gap or an unobserved surface overlaps what is compared.
        Inconclusive = "inconclusive",
    }
}

impl Verdict {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Same | Self::Within => 0,
            Self::Differs | Self::Grew => 1,
            Self::Inconclusive => 3,
        }
    }
}

vocabulary! {
    Sign {
        Added = "added",
        Removed = "removed",
        Changed = "changed",
    }
}

impl Sign {
    pub fn symbol(self) -> char {
        match self {
            Self::Added => '+',
            Self::Removed => '-',
            Self::Changed => '~',
        }
    }
}

vocabulary! {
    /// How far a change can be believed. Only a stable one decides a verdict.
    Certainty {
        Stable = "stable",
        /// A gap or an unobserved surface could explain it.
        Uncertain = "uncertain",
        /// It varies between identical runs.
        Unstable = "unstable",
        /// It is on a runtime's list of rare calls.
        Rare = "rare",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Change {
    pub change: Sign,
    pub certainty: Certainty,
    #[serde(flatten)]
    pub item: Item,
    /// In how many runs of each side the item appeared.
    pub runs_before: usize,
    pub runs_after: usize,
    /// The outcomes, conditions, settings, verdicts or counts that only one side has.
    pub before: Vec<String>,
    pub after: Vec<String>,
    /// For a person.
    pub note: String,
}

/// How many native syscalls a role's filters let through; `None` where it has no filter.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CeilingSize {
    pub role: Option<Role>,
    pub before: Option<usize>,
    pub after: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub verdict: Verdict,
    pub title: String,
    /// Ways in which the two sides were recorded differently.
    pub notes: Vec<String>,
    /// Gaps and unobserved surfaces that overlap what is compared.
    pub blind_spots: Vec<String>,
    pub changes: Vec<Change>,
    pub ceilings: Vec<CeilingSize>,
    /// The lists that made some change [`Certainty::Rare`].
    pub rare_lists: Vec<&'static RareList>,
}

pub struct Section {
    pub heading: String,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub sign: Sign,
    pub item: String,
    pub note: String,
    pub certainty: Certainty,
}

impl Comparison {
    /// Nothing found yet. `verdict` holds unless something is.
    pub(super) fn new(verdict: Verdict, (title, notes): (String, Vec<String>)) -> Self {
        let (blind_spots, changes, ceilings, rare_lists) = Default::default();
        Self { verdict, title, notes, blind_spots, changes, ceilings, rare_lists }
    }

    pub(super) fn add_blind_spots(&mut self, side: &str, spots: impl Iterator<Item = BlindSpot>) {
        let reasons: BTreeSet<_> = spots.map(|spot| spot.why).collect();
        self.blind_spots.extend(reasons.iter().map(|why| format!("{side}: {why}")));
    }

    /// Adds a change, which is only [`Certainty::Rare`] if a list covers it.
    pub(super) fn add(&mut self, mut change: Change, covered_by: Option<&'static RareList>) {
        if let Some(list) = covered_by.filter(|_| change.certainty == Certainty::Stable) {
            change.certainty = Certainty::Rare;
            if !self.rare_lists.contains(&list) {
                self.rare_lists.push(list);
            }
        }
        self.changes.push(change);
    }

    /// Orders the changes, and gives the verdict `found` if one is stable.
    pub(super) fn conclude(mut self, found: Verdict) -> Self {
        // A filter usually treats every ABI alike, and once is enough to say so.
        let key = |change: &Change| {
            (Item { abi: None, ..change.item.clone() }, change.change, change.note.clone())
        };
        let is_foreign = |change: &Change| {
            change.item.kind == Kind::Allow && change.item.abi != Some(Abi::X86_64)
        };
        let native = self.changes.iter().filter(|change| !is_foreign(change));
        let native: BTreeSet<_> = native.map(key).collect();
        self.changes.retain(|change| !is_foreign(change) || !native.contains(&key(change)));
        self.excuse_echoes();
        self.changes.sort_by_cached_key(|change| (place(change), change.change));

        if self.count(Certainty::Stable) > 0 {
            self.verdict = found;
        } else if !self.blind_spots.is_empty() || self.count(Certainty::Uncertain) > 0 {
            self.verdict = Verdict::Inconclusive;
        }
        self
    }

    fn excuse_echoes(&mut self) {
        // With roles pooled, an echo could be the guest's.
        let rare = self.with(Certainty::Rare).filter(|call| call.item.role.is_some());
        let rare: Vec<Change> = rare.cloned().collect();
        for change in self.changes.iter_mut().filter(|it| it.certainty == Certainty::Stable) {
            let explains = |call: &Change| {
                call.change == change.change
                    && self.rare_lists.iter().any(|list| list.explains(&call.item, &change.item))
            };
            if rare.iter().any(explains) {
                change.certainty = Certainty::Rare;
            }
        }
    }

    fn with(&self, certainty: Certainty) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| change.certainty == certainty)
    }

    fn count(&self, certainty: Certainty) -> usize {
        self.with(certainty).count()
    }

    /// The verdict in a sentence.
    pub fn conclusion(&self) -> String {
        let mut signs = BTreeMap::<Sign, usize>::new();
        self.with(Certainty::Stable)
            .for_each(|change| *signs.entry(change.change).or_default() += 1);
        match self.verdict {
            Verdict::Same if self.changes.is_empty() => "No difference.".to_owned(),
            Verdict::Same => "No stable difference.".to_owned(),
            Verdict::Differs => {
                let signs = signs.iter().map(|(sign, count)| format!("{count} {sign}"));
                format!("They differ: {}.", join(signs, ", "))
            }
            Verdict::Within => "Within the baseline.".to_owned(),
            Verdict::Grew => {
                let items = plural(self.count(Certainty::Stable), "item");
                format!("The footprint grew: {items} beyond the baseline.")
            }
            Verdict::Inconclusive => {
                "Inconclusive: nothing certain was found, but not everything was seen.".to_owned()
            }
        }
    }

    /// The stable changes under their headings, and after them, if `all`, the rest.
    pub fn sections(&self, all: bool) -> Vec<Section> {
        let same_place = |a: &Change, b: &Change| place(a) == place(b);
        let line = |change: &Change| Line {
            sign: change.change,
            item: change.item.to_string(),
            note: change.note.clone(),
            certainty: change.certainty,
        };
        self.changes
            .chunk_by(same_place)
            .filter(|changes| all || changes[0].certainty == Certainty::Stable)
            .map(|changes| Section {
                heading: self.heading(&changes[0]),
                lines: changes.iter().map(line).collect(),
            })
            .collect()
    }

    fn heading(&self, Change { item, certainty, .. }: &Change) -> String {
        let role = item.role.as_deref().unwrap_or("any role");
        let heading = match (item.kind, item.phase) {
            (Kind::Use, Some(phase)) if item.role.is_none() => phase.to_string(),
            (Kind::Use, Some(phase)) => format!("{role}, {phase}"),
            (Kind::Use, None) => format!("{role}, any phase"),
            (Kind::Allow, _) => {
                let size = |size: Option<usize>| size.map_or("no filter".into(), |n| n.to_string());
                let sizes = self.ceilings.iter().find(|sizes| sizes.role == item.role);
                let sizes = sizes.map(|s| format!(": {} → {}", size(s.before), size(s.after)));
                format!("ceiling of {role}{}", sizes.unwrap_or_default())
            }
            (Kind::Privilege, _) => format!("privileges of {role}"),
            (Kind::Primitive, _) => "primitives".to_owned(),
            (Kind::Leak, _) => "leaks".to_owned(),
            (Kind::Role, _) => "roles".to_owned(),
        };
        match certainty {
            Certainty::Stable => heading,
            other => format!("{heading} ({other})"),
        }
    }

    /// What is folded away, and each list of rare calls that was applied, in full.
    pub fn footer(&self, all: bool) -> Vec<String> {
        let mut lines = Vec::new();
        let folded = [
            (Certainty::Uncertain, "change", "that a gap or an unobserved surface could explain"),
            (Certainty::Unstable, "unstable item", "that identical runs can differ in"),
        ];
        for (certainty, noun, why) in folded.into_iter().filter(|_| !all) {
            if let count @ 1.. = self.count(certainty) {
                lines.push(format!("Hidden: {} {why} (--all shows them).", plural(count, noun)));
            }
        }
        if !self.rare_lists.is_empty() {
            let excused = self.with(Certainty::Rare).map(|change| change.item.to_string());
            let excused = join(excused.collect::<BTreeSet<_>>(), ", ");
            lines.push(format!(
                "Excused as rare (--all says where, --strict counts them): {excused}."
            ));
        }
        for list in &self.rare_lists {
            lines.push(format!("The rare calls of {}:", list.runtime));
            lines.extend(list.groups.iter().map(|group| format!("  {group}")));
            let excused: Vec<_> =
                self.with(Certainty::Rare).map(|it| it.item.to_string()).collect();
            for (call, echoes) in
                list.echoes.iter().filter(|(call, _)| excused.contains(&call.to_string()))
            {
                lines.push(format!("  only beside an excused {call}: {}", join(echoes, ", ")));
            }
        }
        lines
    }
}

/// The order of the sections: what the guest's work reaches, what confines it, then the rest.
fn place(change: &Change) -> (Certainty, u8, Kind, Option<Role>) {
    let Item { kind, role, phase, .. } = &change.item;
    let rank = match (kind, phase) {
        (Kind::Use, None | Some(Phase::Workload)) => 0,
        (Kind::Primitive | Kind::Leak | Kind::Role, _) => 1,
        (Kind::Allow | Kind::Privilege, _) => 2,
        (Kind::Use, Some(Phase::Setup)) => 3,
        (Kind::Use, Some(Phase::Teardown)) => 4,
    };
    (change.certainty, rank, *kind, role.clone())
}
