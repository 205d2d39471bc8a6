//! The numbers that rules, orders and findings speak of, each with the evidence behind it.

use std::{collections::BTreeSet, fmt::Display, str::FromStr};

use observatory_catalog::{AdvisoryStatus, Impact};
use observatory_core::model::{LeakVerdict, Primitive, PrimitiveVerdict, Text};
use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    SandboxResults,
    hardening::LayerVerdict,
    leak::{IdentityLeak, KernelLeak},
};

vocabulary! {
    /// docs/study.md says what each counts.
    pub(crate) Figure {
        WorkloadSyscalls = "workload_syscalls",
        UnfilteredRoles = "unfiltered_roles",
        DirectPrimitives = "direct_primitives",
        RelayedPrimitives = "relayed_primitives",
        SkippedPrimitives = "skipped_primitives",
        NestedKvm = "nested_kvm",
        Leaks = "leaks",
        KernelLeaks = "kernel_leaks",
        IdentityLeaks = "identity_leaks",
        DefaultLayers = "default_layers",
        StackingLayers = "stacking_layers",
        BreakingLayers = "breaking_layers",
        UntestableLayers = "untestable_layers",
        AdvisoriesEver = "advisories_ever",
        RecentAdvisories = "recent_advisories",
        RecentEscapes = "recent_escapes",
        OpenAdvisories = "open_advisories",
        OpenEscapes = "open_escapes",
        LongestOpenDays = "longest_open_days",
        VersionAgeDays = "version_age_days",
        ReleasesBehind = "releases_behind",
        UpstreamLagDays = "upstream_lag_days",
        ContinuousFuzzer = "continuous_fuzzer",
        FuzzHarnesses = "fuzz_harnesses",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize)]
pub(crate) struct Value {
    pub number: i64,
    /// The things that were counted, if they have names.
    pub of: Vec<Text>,
}

impl Value {
    fn counting(items: impl IntoIterator<Item = Text>) -> Self {
        let of: Vec<_> = items.into_iter().collect();
        Self { number: of.len().try_into().unwrap_or(i64::MAX), of }
    }

    fn plain(number: impl TryInto<i64>) -> Self {
        Self { number: number.try_into().unwrap_or(i64::MAX), of: Vec::new() }
    }
}

impl Figure {
    /// `None` if it was not measured, which is never the same as 0.
    pub(crate) fn of(self, entry: &SandboxResults) -> Option<Value> {
        let assessment = &entry.assessment;
        let downstream = assessment.downstream.as_ref();
        let primitives = |verdict| primitives(entry, |primitive| primitive.verdict == verdict);
        let advisories = |wanted: fn(&AdvisoryStatus) -> bool| {
            Value::counting(
                assessment
                    .advisories
                    .iter()
                    .filter(|it| wanted(it))
                    .map(|it| it.advisory.id.clone()),
            )
        };
        // An engine that nobody has looked at has no count of faults, open or closed.
        let examined = |value| (!assessment.unmeasured).then_some(value);
        match self {
            Self::WorkloadSyscalls => entry.heavy.map(|heavy| Value::plain(heavy.workload)),
            Self::UnfilteredRoles => {
                let bare = entry.ceilings.as_ref()?.iter().filter(|group| !group.filtered);
                Some(Value::counting(
                    bare.map(|group| group.role.0.clone()).collect::<BTreeSet<_>>(),
                ))
            }
            Self::DirectPrimitives => primitives(PrimitiveVerdict::Direct),
            Self::RelayedPrimitives => primitives(PrimitiveVerdict::Relayed),
            Self::SkippedPrimitives => primitives(PrimitiveVerdict::Skipped),
            Self::NestedKvm => {
                let kvm = entry.primitives.as_ref()?.iter().find(|it| it.result.name == "kvm")?;
                Some(Value::plain(kvm.result.works && entry.runtime.is_microvm()))
            }
            Self::Leaks => leaks::<String>(entry),
            Self::KernelLeaks => leaks::<KernelLeak>(entry),
            Self::IdentityLeaks => leaks::<IdentityLeak>(entry),
            Self::DefaultLayers => layers(entry, LayerVerdict::Default),
            Self::StackingLayers | Self::BreakingLayers if entry.imported => None,
            Self::StackingLayers => layers(entry, LayerVerdict::Stacks),
            Self::BreakingLayers => layers(entry, LayerVerdict::Breaks),
            Self::UntestableLayers => layers(entry, LayerVerdict::Untestable),
            Self::AdvisoriesEver => Some(Value::plain(assessment.advisories.len())),
            Self::RecentAdvisories => examined(advisories(|it| it.in_history)),
            Self::RecentEscapes => examined(advisories(|it| it.in_history && may_escape(it))),
            Self::OpenAdvisories => downstream.and(examined(advisories(|it| it.open))),
            Self::OpenEscapes => {
                downstream.and(examined(advisories(|it| it.open && may_escape(it))))
            }
            Self::LongestOpenDays => {
                let downstream = downstream?;
                examined(Value::plain(
                    downstream.longest_open_days.or((downstream.open == 0).then_some(0))?,
                ))
            }
            Self::VersionAgeDays => downstream?.age_days.map(Value::plain),
            Self::ReleasesBehind => Some(Value::plain(downstream?.releases_behind)),
            Self::UpstreamLagDays => assessment.upstream.median_lag_days.map(Value::plain),
            Self::ContinuousFuzzer => Some(Value::counting(assessment.fuzzing.continuous.clone())),
            Self::FuzzHarnesses => Some(Value::plain(assessment.fuzzing.harnesses.is_some())),
        }
    }

    pub(crate) fn number(self, entry: &SandboxResults) -> Option<i64> {
        self.of(entry).map(|value| value.number)
    }

    /// Its name in a sentence.
    pub(crate) fn words(self) -> String {
        self.to_string().replace('_', " ").replace("kvm", "KVM")
    }
}

fn may_escape(status: &AdvisoryStatus) -> bool {
    matches!(status.advisory.class, Impact::Escape | Impact::Unclassified)
}

/// With a verdict unknown, every count could be too low.
fn primitives(entry: &SandboxResults, wanted: impl Fn(&Primitive) -> bool) -> Option<Value> {
    let all = entry.primitives.as_ref().filter(|all| !all.is_empty())?;
    all.iter().all(|primitive| primitive.verdict != PrimitiveVerdict::Unknown).then(|| {
        Value::counting(all.iter().filter(|it| wanted(it)).map(|it| it.result.name.clone()))
    })
}

/// The leaks of one kind that the sandbox has. `None` if leaks were not measured.
pub(crate) fn leaked<Kind: FromStr>(entry: &SandboxResults) -> Option<impl Iterator<Item = Kind>> {
    let leaked = entry.leaks.as_ref()?.iter().filter(|leak| leak.verdict == LeakVerdict::Leaked);
    Some(leaked.filter_map(|leak| leak.name.parse().ok()))
}

fn leaks<Kind: FromStr + Display>(entry: &SandboxResults) -> Option<Value> {
    Some(Value::counting(leaked::<Kind>(entry)?.map(|leak| leak.to_string().into())))
}

fn layers(entry: &SandboxResults, verdict: LayerVerdict) -> Option<Value> {
    let chosen = entry.layers.as_ref()?.iter().filter(|result| result.verdict == verdict);
    Some(Value::counting(chosen.map(|result| result.layer.to_string().into())))
}
