//! For a sandbox with no agent in it: whether each primitive's host interface was touched, is
//! open under the seccomp ceiling, or is filtered.

use std::collections::BTreeSet;

use observatory_common::protocol::PROBES;
use serde::Serialize;

use super::signature::{self, Signature};
use crate::{
    analysis::{
        coverage::Coverage,
        sandbox::{SandboxLabel, SandboxView, sandboxes},
        seccomp::{self, Filter, RoleCeiling},
    },
    footprint::Run,
    model::{Phase, Role, RoleTraits, SandboxId, vocabulary},
};

vocabulary! {
    /// Widest first.
    Reach {
        /// A call reached its kernel code after set-up.
        Touched = "touched",
        /// A filter would let it through, or there is none. Privileges may still refuse it.
        Open = "open",
        /// A filter was lost, or could not be decided.
        Unknown = "unknown",
        Filtered = "filtered",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Exposure {
    pub name: &'static str,
    /// The widest of any role.
    pub reach: Reach,
    /// The roles that have that reach.
    pub roles: BTreeSet<Role>,
}

/// The exposure of one sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SandboxExposure {
    pub sandbox: SandboxLabel,
    /// A probe that only opens or checks a file is left out unless it was touched, since a seccomp
    /// filter cannot see a path.
    pub interfaces: Vec<Exposure>,
}

/// For each interface, the widest exposure of any sandbox in any of the runs.
pub fn exposures<'a>(runs: impl IntoIterator<Item = &'a Run> + Clone) -> Vec<Exposure> {
    let all = runs.into_iter().flat_map(exposure_by_sandbox);
    let all: Vec<_> = all.flat_map(|sandbox| sandbox.interfaces).collect();
    let of_interface = |name| {
        let exposures = all.iter().filter(|exposure| exposure.name == name);
        widest(name, exposures.flat_map(|it| it.roles.iter().map(|role| (it.reach, role))))
    };
    PROBES.into_iter().filter_map(of_interface).collect()
}

/// Leaves out a sandbox that never had a guest, such as that of `runc --version`. The tasks outside
/// any sandbox are judged only if no sandbox is: otherwise they are what started the sandboxes.
pub fn exposure_by_sandbox(run: &Run) -> Vec<SandboxExposure> {
    let (outside, inside): (Vec<_>, Vec<_>) =
        sandboxes(run).into_iter().partition(|sandbox| sandbox.id == SandboxId::OUTSIDE);
    let judged = Vec::from_iter(inside.iter().filter_map(of_sandbox));
    if judged.is_empty() { outside.iter().filter_map(of_sandbox).collect() } else { judged }
}

/// The roles whose calls the guest can make, or bring about.
fn roles_facing_guest<'a>(sandbox: &SandboxView<'a>) -> BTreeSet<&'a Role> {
    let with = |has: fn(RoleTraits) -> bool| -> BTreeSet<_> {
        sandbox.roles().into_iter().filter(|role| has(sandbox.traits(role))).collect()
    };
    match with(|traits| traits.untrusted) {
        _ if sandbox.sandbox().is_none() => sandbox.roles(),
        // Where guest code runs on the host kernel, its own filter is all that stands in its way.
        guests if !guests.is_empty() => guests,
        _ => with(|traits| traits.serves_guest),
    }
}

fn of_sandbox(sandbox: &SandboxView) -> Option<SandboxExposure> {
    let facing = roles_facing_guest(sandbox);
    let lossy = !Coverage::of_sandbox(sandbox.run, sandbox.id).has_all_confinement();
    let mut groups = seccomp::roles_in([sandbox]);
    groups.retain(|group| facing.contains(&group.role));
    let has_no_threads = |role: &&Role| groups.iter().all(|group| group.role != **role);
    let lost: Vec<_> =
        facing.iter().copied().filter(|role| lossy && has_no_threads(role)).collect();

    let runtime = sandbox.runtime().map_or("", |runtime| runtime);
    let mut used: Vec<_> = sandbox.rows.iter().map(|&(row, _)| row).collect();
    used.retain(|row| {
        row.phase != Phase::Setup
            && row.outcome.reached_kernel()
            && facing.contains(&row.role)
            && !signature::is_machinery(runtime, row)
    });
    let exposure = |name| {
        let signature = signature::of(name)?;
        let touched = used.iter().filter(|row| signature.is_interface(row));
        let mut reaches: Vec<_> = touched.map(|row| (Reach::Touched, &row.role)).collect();
        if !signature.calls.is_empty() {
            reaches.extend(groups.iter().map(|it| (under_ceiling(signature, it, lossy), &it.role)));
            reaches.extend(lost.iter().map(|&role| (Reach::Unknown, role)));
        }
        widest(name, reaches.into_iter())
    };
    let interfaces: Vec<_> = PROBES.into_iter().filter_map(exposure).collect();
    (!interfaces.is_empty()).then(|| SandboxExposure { sandbox: sandbox.label(), interfaces })
}

fn widest<'a>(
    name: &'static str,
    reaches: impl Iterator<Item = (Reach, &'a Role)> + Clone,
) -> Option<Exposure> {
    let reach = reaches.clone().map(|(reach, _)| reach).min()?;
    let roles = reaches.filter(|&(each, _)| each == reach).map(|(_, role)| role.clone());
    Some(Exposure { name, reach, roles: roles.collect() })
}

fn under_ceiling(signature: &Signature, role: &RoleCeiling, lossy: bool) -> Reach {
    let ceiling = match &role.filter {
        Filter::None => return Reach::Open,
        Filter::Lost => return Reach::Unknown,
        Filter::Known(ceiling) => ceiling,
    };
    let reaches = signature.calls.iter().map(|call| {
        match ceiling.admits(role.native, &call.name, call.detail.as_deref()) {
            Some(true) => Reach::Open,
            Some(false) if !lossy => Reach::Filtered,
            _ => Reach::Unknown,
        }
    });
    reaches.min().unwrap_or(Reach::Unknown)
}
