//! The result of `diff` or `check`.

use std::collections::BTreeSet;

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::Serialize;

use super::rare::RareList;
use crate::{
    analysis::{
        coverage::BlindSpot,
        item::{Item, Kind},
        sandbox::SandboxLabel,
    },
    model::{Abi, Phase, Role, Text},
};

vocabulary! {
    /// The result of a whole comparison.
    pub Verdict {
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
    /// The status with which `diff` or `check` exits.
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Same | Self::Within => 0,
            Self::Differs | Self::Grew => 1,
            Self::Inconclusive => 3,
        }
    }
}

vocabulary! {
    /// Whether an item came, went or changed.
    pub Sign {
        Added = "added",
        Removed = "removed",
        Changed = "changed",
    }
}

impl Sign {
    /// `+`, `-` or `~`.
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
    pub Certainty {
        Stable = "stable",
        /// A gap or an unobserved surface could explain it.
        Uncertain = "uncertain",
        /// It varies between identical runs.
        Unstable = "unstable",
        /// It is on a runtime's list of rare calls.
        Rare = "rare",
    }
}

/// One difference between the two sides.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize)]
pub struct Change {
    /// Whether the item came, went or changed.
    pub change: Sign,
    /// How sure it is that this is no chance.
    pub certainty: Certainty,
    /// What differs.
    #[serde(flatten)]
    pub item: Item,
    /// The interface that the item uses, tries or opens.
    pub interface: Option<&'static str>,
    /// Whether it is a risky act, opens a risky interface, or is a privilege of the guest or of a role
    /// that serves it.
    pub risky: bool,
    /// In a `check`, for a risky change: the line of a text baseline that accepts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accept: Option<String>,
    /// In how many runs of each side the item appeared.
    pub runs_before: usize,
    /// The same for the second side.
    pub runs_after: usize,
    /// The outcomes, conditions, settings, verdicts or counts that only one side has.
    pub before: Vec<String>,
    /// The same for the second side.
    pub after: Vec<String>,
    /// For a person.
    pub note: String,
    /// In a `check` of a run with several sandboxes: those that grew.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sandboxes: BTreeSet<SandboxLabel>,
}

/// How many native syscalls a role's filters let through; `None` where it has no filter.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize)]
pub(crate) struct CeilingSize {
    pub role: Option<Role>,
    pub before: Option<usize>,
    pub after: Option<usize>,
}

/// The open CVEs whose code the guest of only one side can reach.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize)]
pub(crate) struct CveChanges {
    /// Only before.
    pub out_of_reach: Vec<Text>,
    /// Only after.
    pub within_reach: Vec<Text>,
}

/// The result of a `diff` or a `check`.
#[derive(Clone, Debug, PartialEq, JsonSchema, Serialize)]
pub struct Comparison {
    /// The result as a whole.
    pub verdict: Verdict,
    /// Names the two sides, for a person.
    pub title: String,
    /// Ways in which the two sides were recorded differently.
    pub notes: Vec<String>,
    /// Gaps and unobserved surfaces that overlap what is compared.
    pub blind_spots: Vec<String>,
    /// Every difference, however uncertain.
    pub changes: Vec<Change>,
    /// From `diff`: the interfaces that were closed before, and are open after.
    pub(crate) opened: Vec<&'static str>,
    /// From `diff`: those that were open before, and are closed after.
    pub(crate) closed: Vec<&'static str>,
    /// From `diff --feed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cves: Option<CveChanges>,
    pub(crate) ceilings: Vec<CeilingSize>,
    /// The lists that made some change [`Certainty::Rare`].
    pub(crate) rare_lists: Vec<&'static RareList>,
}

impl Comparison {
    /// Nothing found yet. `verdict` holds unless something is.
    pub(super) fn new(verdict: Verdict, (title, notes): (String, Vec<String>)) -> Self {
        let (blind_spots, changes, opened, closed, ceilings, rare_lists) = Default::default();
        Self {
            verdict,
            title,
            notes,
            blind_spots,
            changes,
            opened,
            closed,
            cves: None,
            ceilings,
            rare_lists,
        }
    }

    pub(super) fn add_blind_spots(&mut self, side: &str, spots: impl Iterator<Item = BlindSpot>) {
        let reasons: BTreeSet<_> = spots.map(|spot| spot.why).collect();
        self.blind_spots.extend(reasons.iter().map(|why| format!("{side}: {why}")));
    }

    /// Adds a change, which is only [`Certainty::Rare`] if a list covers it.
    pub(super) fn add(&mut self, mut change: Change, covered_by: Option<&'static RareList>) {
        if let Some(list) =
            covered_by.filter(|_| change.certainty == Certainty::Stable && !change.risky)
        {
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
            (
                Item { abi: None, ..change.item.clone() },
                change.change,
                change.note.clone(),
                change.sandboxes.clone(),
            )
        };
        let is_foreign = |change: &Change| {
            change.item.kind == Kind::Allow && !change.item.abi.is_some_and(Abi::is_native)
        };
        let native = self.changes.iter().filter(|change| !is_foreign(change));
        let native: BTreeSet<_> = native.map(key).collect();
        self.changes.retain(|change| !is_foreign(change) || !native.contains(&key(change)));
        self.excuse_echoes();
        self.changes.sort_by_cached_key(|change| (place(change), change.change));

        if self.count(Certainty::Stable) + self.opened.len() + self.closed.len() > 0 {
            self.verdict = found;
        } else if !self.blind_spots.is_empty() || self.count(Certainty::Uncertain) > 0 {
            self.verdict = Verdict::Inconclusive;
        }
        self
    }

    /// An echo is a check, such as an LSM hook, that the kernel makes inside a call. Where the call
    /// is excused as rare, so are its echoes.
    fn excuse_echoes(&mut self) {
        // With roles pooled, an echo could be the guest's.
        let rare = self.with(Certainty::Rare).filter(|call| call.item.role.is_some());
        let rare: Vec<Change> = rare.cloned().collect();
        for change in
            self.changes.iter_mut().filter(|it| it.certainty == Certainty::Stable && !it.risky)
        {
            let explains = |call: &Change| {
                call.change == change.change
                    && change.sandboxes.is_subset(&call.sandboxes)
                    && self.rare_lists.iter().any(|list| list.explains(&call.item, &change.item))
            };
            if rare.iter().any(explains) {
                change.certainty = Certainty::Rare;
            }
        }
    }

    /// The stable changes that are risky.
    pub fn risky(&self) -> impl Iterator<Item = &Change> {
        self.with(Certainty::Stable).filter(|change| change.risky)
    }

    /// The verdict of a `check` that lets ordinary growth through.
    pub fn verdict_on_risk(&self) -> Verdict {
        if self.risky().next().is_some() {
            return Verdict::Grew;
        }
        // A name or a detail that was lost may have been a risky one.
        let may_be_risky = |it: &Change| it.risky || it.item.is_catch_all();
        match self.blind_spots.is_empty() && !self.with(Certainty::Uncertain).any(may_be_risky) {
            true => Verdict::Within,
            false => Verdict::Inconclusive,
        }
    }

    pub(crate) fn with(&self, certainty: Certainty) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(move |change| change.certainty == certainty)
    }

    pub(crate) fn count(&self, certainty: Certainty) -> usize {
        self.with(certainty).count()
    }
}

/// The order of the sections: what the guest's work reaches, what confines it, then the rest.
pub(crate) fn place(change: &Change) -> (Certainty, u8, Kind, Option<Role>) {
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
