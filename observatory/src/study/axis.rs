//! The six axes, and the order of the sandboxes on each. Nothing here adds one axis to another.

use std::collections::BTreeMap;

use observatory_core::model::Text;
use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::Serialize;

use super::{SandboxResults, figure::Figure};

vocabulary! {
    pub(crate) Axis {
        Surface = "attack surface",
        Leakage = "leakage",
        Hardening = "hardening",
        History = "CVE history",
        Cadence = "patch cadence",
        Fuzzing = "fuzzing",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Better {
    Fewer,
    More,
}

impl Axis {
    /// The figures that order it; each breaks the ties of the one before.
    fn keys(self) -> &'static [(Figure, Better)] {
        use Better::{Fewer, More};
        match self {
            Self::Surface => &[
                (Figure::DirectPrimitives, Fewer),
                (Figure::RelayedPrimitives, Fewer),
                (Figure::UnfilteredRoles, Fewer),
            ],
            Self::Leakage => &[(Figure::Leaks, Fewer)],
            Self::Hardening => &[(Figure::BreakingLayers, Fewer), (Figure::DefaultLayers, More)],
            Self::History => &[(Figure::RecentEscapes, Fewer), (Figure::RecentAdvisories, Fewer)],
            Self::Cadence => &[(Figure::OpenAdvisories, Fewer), (Figure::LongestOpenDays, Fewer)],
            Self::Fuzzing => &[(Figure::ContinuousFuzzer, More), (Figure::FuzzHarnesses, More)],
        }
    }

    /// The keys, in words.
    pub(crate) fn criteria(self) -> &'static str {
        match self {
            Self::Surface => "fewest direct primitives, then relayed ones, then unfiltered roles",
            Self::Leakage => "fewest leaks",
            Self::Hardening => "fewest layers that break it, then most by default",
            Self::History => "fewest escapes in 24 months, then advisories",
            Self::Cadence => "fewest open advisories, then the shortest wait",
            Self::Fuzzing => "a continuous public fuzzer, then harnesses in the tree",
        }
    }

    pub(crate) fn order(self, entries: &[SandboxResults]) -> Order {
        let (mut places, mut unmeasured) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for entry in entries {
            let key = self.keys().iter().map(|&(figure, better)| {
                figure
                    .number(entry)
                    .map(|number| if better == Better::More { -number } else { number })
            });
            match key.collect::<Option<Vec<_>>>() {
                Some(key) => places.entry(key).or_default().push(entry.name.clone()),
                None => unmeasured.push(entry.name.clone()),
            }
        }
        let by = self.keys().iter().map(|&(figure, _)| figure).collect();
        Order { axis: self, by, places: places.into_values().collect(), unmeasured }
    }
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct Order {
    pub axis: Axis,
    pub by: Vec<Figure>,
    /// Best first. The sandboxes in one place are tied.
    pub places: Vec<Vec<Text>>,
    pub unmeasured: Vec<Text>,
}
