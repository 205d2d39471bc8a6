//! How one side of a comparison was recorded, and how that differs from the other.

use std::collections::BTreeSet;

use observatory_support::phrase::{join, plural, some_of};

use super::portable;
use crate::{
    analysis::sandbox::subject,
    footprint::{Footprint, Run},
    model::{Arch, PhaseSource, RunId, Text},
};

/// Each set has a value for each way in which the runs differ. One that is empty is not known.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Setting {
    /// `runsc 20240729 (5 runs)`.
    pub title: String,
    pub runs: BTreeSet<RunId>,
    pub runtimes: BTreeSet<Text>,
    pub flags: BTreeSet<Text>,
    pub scenarios: BTreeSet<Text>,
    pub kernels: BTreeSet<Text>,
    pub arches: BTreeSet<Arch>,
    pub modes: BTreeSet<Text>,
    pub phases: BTreeSet<PhaseSource>,
}

impl Setting {
    pub(crate) fn of(footprint: &Footprint) -> Self {
        let each = |fact: fn(&Run) -> Text| footprint.runs().map(fact).collect();
        let sandboxes = || footprint.runs().flat_map(|run| run.sandboxes.values());
        let plain = footprint.runs().any(|run| run.sandboxes.is_empty());
        let runs = plural(footprint.runs().len(), "run");
        Self {
            title: format!("{} ({runs})", subject(footprint)),
            runs: footprint.runs().map(|run| run.header.run.clone()).collect(),
            runtimes: sandboxes().map(|sandbox| sandbox.runtime.clone()).collect(),
            flags: sandboxes().flat_map(|sandbox| sandbox.settings.iter().cloned()).collect(),
            scenarios: each(|run| run.header.scenario.clone().unwrap_or_else(|| "none".into())),
            kernels: each(|run| run.header.host.kernel.clone()),
            arches: footprint.runs().map(|run| run.header.host.arch).collect(),
            modes: each(|run| run.header.mode.to_string().into()),
            phases: sandboxes()
                .map(|sandbox| sandbox.phases)
                .chain(plain.then_some(PhaseSource::None))
                .collect(),
        }
    }

    /// Whether `setup` means the same on both sides.
    pub(crate) fn phases_agree(&self, other: &Self) -> bool {
        self.phases.union(&other.phases).count() <= 1
    }

    /// Whether both sides are known to be of different runtimes, whose roles do not correspond.
    pub(crate) fn runtimes_differ(&self, other: &Self) -> bool {
        !self.runtimes.is_empty()
            && !other.runtimes.is_empty()
            && self.runtimes.is_disjoint(&other.runtimes)
    }

    /// If the sides are of different architectures, the one in whose terms they are compared.
    pub(crate) fn common_arch(&self, after: &Self) -> Option<Arch> {
        after
            .arches
            .first()
            .copied()
            .filter(|_| !self.arches.is_empty() && self.arches != after.arches)
    }

    /// The heading of a comparison with `after`, and a note on each way in which they are unlike.
    pub(crate) fn contrast(&self, after: &Self) -> (String, Vec<String>) {
        let mut title = format!("{} → {}", self.title, after.title);
        let mut notes = Vec::new();
        let facts = [
            ("scenario", &self.scenarios, &after.scenarios),
            ("kernel", &self.kernels, &after.kernels),
            ("mode", &self.modes, &after.modes),
        ];
        for (name, was, now) in facts.into_iter().filter(|(_, was, _)| !was.is_empty()) {
            match (name, some_of(was, 3), was == now) {
                (_, was, false) => {
                    notes.push(format!("the {name} differs: {was} → {}", some_of(now, 3)));
                }
                ("scenario", both, _) if both != "none" => title += &format!(" · scenario {both}"),
                ("kernel", ..) => title += " · same kernel",
                _ => {}
            }
        }
        if self.common_arch(after).is_some() {
            let (was, now) = (join(&self.arches, ", "), join(&after.arches, ", "));
            notes.push(format!("the architecture differs: {was} → {now}; {}", portable::NOTE));
        }
        if self.flags != after.flags && !self.runtimes.is_empty() && !self.runtimes_differ(after) {
            let only = |these: &Self, those: &Self| match &these.flags - &those.flags {
                flags if flags.is_empty() => "(default)".to_owned(),
                flags => join(flags, " "),
            };
            notes.push(format!(
                "the settings differ: {} → {}",
                only(self, after),
                only(after, self)
            ));
        }
        if !self.phases_agree(after) {
            let (was, now) = (join(&self.phases, ", "), join(&after.phases, ", "));
            notes
                .push(format!("compared without phase, since their sources differ: {was} → {now}"));
        }
        if let shared @ 1.. = self.runs.intersection(&after.runs).count() {
            notes.push(format!("both sides hold the same {}", plural(shared, "recorded run")));
        }
        (title, notes)
    }
}
