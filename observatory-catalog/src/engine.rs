//! What the catalog holds about one engine: the shape of a file in observatory-catalog/engines.

use std::iter;

use observatory_support::{Text, vocabulary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Day, Scheme, Version};

vocabulary! {
    /// What stands between the guest and the host kernel.
    pub Isolation {
        MicroVm = "microVM",
        UserspaceKernel = "userspace kernel",
        Container = "container",
    }
}

vocabulary! {
    /// The worst that an advisory lets a guest do.
    #[derive(Default)]
    pub Impact {
        Escape = "Escape",
        HostLeak = "HostLeak",
        HostDos = "HostDoS",
        Other = "other",
        /// An imported record, which nobody has classed. It may be an escape.
        #[default]
        Unclassified = "unclassified",
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Engine {
    pub name: Text,
    #[serde(default)]
    pub aliases: Vec<Text>,
    pub isolation: Isolation,
    pub versions: Scheme,
    /// Its names in OSV records, beside `name`.
    pub packages: Vec<Text>,
    pub note: Option<Text>,
    /// The day from which advisories were looked for, if that is before the list of releases is whole.
    pub covered_from: Option<Day>,
    pub fuzzing: Fuzzing,
    #[serde(default, rename = "advisory")]
    pub advisories: Vec<Advisory>,
    #[serde(default)]
    pub excluded: Vec<Excluded>,
    pub releases: Releases,
}

/// A field that is `None` was looked for and not found.
#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fuzzing {
    /// The public service that fuzzes it all the time.
    pub continuous: Option<Text>,
    pub harnesses: Option<Text>,
    pub proofs: Option<Text>,
    pub note: Option<Text>,
    pub source: Text,
}

#[derive(Clone, Debug, Default, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Advisory {
    pub id: Text,
    #[serde(default)]
    pub aliases: Vec<Text>,
    /// `None` only for an imported record that has no real date.
    pub published: Option<Day>,
    pub class: Impact,
    pub summary: Text,
    /// The part of the runtime that the guest gains, where that stays confined, as `the sentry`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub takes_over: Option<Text>,
    /// What must hold for the fault to be reached.
    pub needs: Option<Text>,
    #[serde(rename(serialize = "ranges"))]
    pub affected: Vec<Range>,
    /// The versions of which an imported record says nothing, though they may have the fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub undecided: Vec<Range>,
    /// The first release with the fix, on each branch that got one.
    pub fixed: Vec<Version>,
    /// No source says where the fault began: versions before this are presumed to have it.
    pub presumed_before: Option<Version>,
    #[serde(default)]
    pub backports: Vec<Backport>,
    /// Whether a source credits a fuzzer with the find.
    #[serde(default)]
    pub found_by_fuzzer: bool,
    pub note: Option<Text>,
    /// The facts that come from third parties.
    #[serde(default)]
    pub second_hand: Vec<Text>,
    /// The facts that no source gave.
    #[serde(default)]
    pub unknown: Vec<Text>,
    pub sources: Vec<Text>,
}

impl Advisory {
    pub fn ids(&self) -> impl Iterator<Item = &Text> {
        iter::once(&self.id).chain(&self.aliases)
    }

    pub fn is_called(&self, id: &str) -> bool {
        self.ids().any(|own| own.eq_ignore_ascii_case(id))
    }

    pub fn affects(&self, version: &Version) -> bool {
        self.affected.iter().any(|range| range.contains(version))
    }

    /// `None` where its source does not say.
    pub fn verdict(&self, version: &Version) -> Option<bool> {
        let is_undecided = self.undecided.iter().any(|range| range.contains(version));
        (self.affects(version) || !is_undecided).then(|| self.affects(version))
    }

    /// The earliest year in its ids, for a record that has no real date.
    pub(super) fn year(&self) -> Option<i16> {
        let year = |id: &Text| id.split('-').nth(1).filter(|it| it.len() == 4)?.parse().ok();
        self.ids().filter(|id| !id.starts_with("GHSA")).filter_map(year).min()
    }
}

/// A run of affected versions. An end that is `None` is open.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    pub from: Option<Version>,
    pub before: Option<Version>,
    pub through: Option<Version>,
}

impl Range {
    pub fn contains(&self, version: &Version) -> bool {
        self.from.as_ref().is_none_or(|from| version >= from)
            && self.before.as_ref().is_none_or(|before| version < before)
            && self.through.as_ref().is_none_or(|through| version <= through)
    }
}

/// A distribution's build that has the fix under an affected version number.
#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backport {
    /// Text that such a build's version holds.
    pub build: Text,
    pub source: Text,
}

/// Something filed against the engine that is not counted.
#[derive(Clone, Debug, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Excluded {
    pub ids: Vec<Text>,
    pub why: Text,
    pub source: Text,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Releases {
    pub source: Text,
    pub note: Option<Text>,
    /// Between these days no release is missing from the list.
    pub complete_from: Day,
    pub complete_to: Day,
    pub list: Vec<Release>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    pub version: Version,
    pub date: Option<Day>,
    /// For a release of unknown date: the day from which it counts as out. No lag uses it.
    pub counted_from: Option<Day>,
    #[serde(default)]
    pub second_hand: bool,
}

impl Releases {
    pub fn date_of(&self, version: &Version) -> Option<Day> {
        self.list.iter().find(|release| release.version == *version)?.date
    }

    /// The final releases that were out on a day.
    pub fn out_on(&self, day: Day) -> impl Iterator<Item = &Version> {
        let is_out = move |release: &&Release| {
            release.date.or(release.counted_from).is_some_and(|date| date <= day)
        };
        self.list.iter().filter(is_out).map(|release| &release.version).filter(|v| v.is_final())
    }
}
