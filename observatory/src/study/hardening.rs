//! The seven hardening layers: whether each is in force in a run, and what a trial of it showed.

use std::collections::BTreeSet;

use observatory_capture::run::hardening::{HeldRoles, Layer};
use observatory_core::{
    analysis::{
        Coverage,
        seccomp::{Access, Ceiling},
    },
    footprint::Run,
    model::{Abi, Confinement, Namespace, Text},
};
use observatory_support::{phrase::join, vocabulary};
use schemars::JsonSchema;
use serde::Serialize;

vocabulary! {
    pub(crate) LayerVerdict {
        /// In force on every exposed role, with nothing added.
        Default = "default",
        /// Added, confirmed in force, and the workload passed.
        Stacks = "stacks",
        Breaks = "breaks",
        /// This host lacks it, or the trial proved nothing.
        Untestable = "untestable",
    }
}

/// A thread with any of these can undo the other layers.
const SWEEPING_CAPABILITIES: [&str; 6] = [
    "CAP_SYS_ADMIN",
    "CAP_SYS_MODULE",
    "CAP_SYS_RAWIO",
    "CAP_SYS_BOOT",
    "CAP_NET_ADMIN",
    "CAP_BPF",
];

/// A run, and which roles had a `pids.max` limit. A recording does not hold those limits.
pub(crate) struct Evidence<'a> {
    pub run: &'a Run,
    pub pids: &'a HeldRoles,
}

impl Evidence<'_> {
    pub(crate) fn failure(&self) -> Option<Text> {
        self.run.explain_failure().map(|lines| lines.join(" ").into())
    }

    /// Empty if the recording cannot say.
    pub(crate) fn coverage(&self, layer: Layer) -> HeldRoles {
        if !Coverage::of(self.run).has_all_confinement() {
            return HeldRoles::new();
        }
        if layer == Layer::PidsMax {
            return self.pids.clone();
        }
        let mut coverage = HeldRoles::new();
        let exposed = || {
            self.run
                .confinement()
                .filter(|group| self.run.traits(group.sandbox, &group.role).is_exposed())
        };
        // A thread that ends at once leaves no label; the others of its role speak for it.
        let labelled: BTreeSet<_> =
            exposed().filter(|group| group.privileges.label.is_some()).map(|it| &it.role).collect();
        for group in exposed() {
            let is_unread = matches!(layer, Layer::AppArmor | Layer::SeLinux)
                && group.privileges.label.is_none()
                && labelled.contains(&group.role);
            *coverage.entry(group.role.clone()).or_insert(true) &=
                is_unread || holds(layer, group, self.run);
        }
        coverage
    }

    pub(crate) fn is_in_force(&self, layer: Layer) -> bool {
        let coverage = self.coverage(layer);
        !coverage.is_empty() && coverage.values().all(|&holds| holds)
    }
}

/// A filter that allows every call, as in a glibc build of Firecracker, is as good as none.
pub(crate) fn restricts(ceiling: &Ceiling, native: Abi) -> bool {
    ceiling.calls(native).values().any(|rule| rule.access != Access::Allowed)
}

fn holds(layer: Layer, group: &Confinement, run: &Run) -> bool {
    let privileges = &group.privileges;
    let label = privileges.label.as_deref().unwrap_or_default();
    match layer {
        Layer::Seccomp => group.stack.is_some_and(|id| {
            run.stacks.get(&id).is_none_or(|stack| {
                restricts(
                    &Ceiling::of(stack, run.header.host.arch),
                    run.header.host.arch.native_abi(),
                )
            })
        }),
        Layer::AppArmor => label.ends_with(" (enforce)") || label.ends_with(" (kill)"),
        Layer::SeLinux => label.split(':').nth(2).is_some_and(|domain| {
            domain.ends_with("_t")
                && !["unconfined", "spc_", "kernel_", "initrc_", "container_runtime_"]
                    .iter()
                    .any(|free| domain.starts_with(free))
        }),
        Layer::UserNamespace => privileges.namespaces.contains(&Namespace::User),
        Layer::Capabilities => {
            let held = privileges.capability_names();
            let sweeping = held.filter(|name| SWEEPING_CAPABILITIES.contains(&&**name));
            match sweeping.count() {
                0 => true,
                // In a user namespace they give no power over the host, so it is enough that some
                // were dropped.
                some => {
                    some < SWEEPING_CAPABILITIES.len() && holds(Layer::UserNamespace, group, run)
                }
            }
        }
        Layer::NoNewPrivs => privileges.no_new_privs,
        Layer::PidsMax => false,
    }
}

#[derive(Clone, Debug, JsonSchema, Serialize)]
pub(crate) struct LayerResult {
    pub layer: Layer,
    pub verdict: LayerVerdict,
    pub by_default: HeldRoles,
    pub why: Option<Text>,
}

impl LayerResult {
    /// `trial` is the rerun with the layer added, or why there was none.
    pub(crate) fn new(layer: Layer, plain: &Evidence, trial: Result<Evidence, Text>) -> Self {
        let (verdict, why) = match trial {
            _ if plain.is_in_force(layer) => (LayerVerdict::Default, None),
            Err(why) => (LayerVerdict::Untestable, Some(why)),
            Ok(trial) => judge(layer, &trial),
        };
        Self { layer, verdict, by_default: plain.coverage(layer), why }
    }
}

fn judge(layer: Layer, trial: &Evidence) -> (LayerVerdict, Option<Text>) {
    let (verdict, why) = match trial.failure() {
        None if trial.is_in_force(layer) => return (LayerVerdict::Stacks, None),
        None => {
            let missed = trial.coverage(layer).into_iter().filter(|(_, holds)| !holds);
            let why = match join(missed.map(|(role, _)| role), ", ") {
                roles if roles.is_empty() => "the recording cannot confirm it".to_owned(),
                roles => format!("it was applied, but is not in force on {roles}"),
            };
            (LayerVerdict::Untestable, why)
        }
        // We relabel no file, so the fault may be ours.
        Some(failure) if layer == Layer::SeLinux => {
            (LayerVerdict::Untestable, format!("it failed, perhaps on unlabelled files: {failure}"))
        }
        Some(failure) => (LayerVerdict::Breaks, failure.to_string()),
    };
    (verdict, Some(why.into()))
}
