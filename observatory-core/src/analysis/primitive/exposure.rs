//! For a sandbox with no agent in it: whether each primitive's host interface was touched, is
//! open under the seccomp ceiling, or is filtered.

use std::collections::BTreeSet;

use observatory_common::protocol::PROBES;
use serde::Serialize;

use super::signature::{self, Signature};
use crate::{
    analysis::seccomp::{self, Filter, RoleCeiling},
    footprint::Run,
    model::{Abi, Phase, Role, vocabulary},
};

/// They start a sandbox or are caught by it, and never act on what the guest says.
const BYSTANDERS: [&str; 4] = ["runtime", "init", "jailer", "stub"];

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

/// A probe that only opens or checks a file is left out unless it was touched, since a seccomp
/// filter cannot see a path.
pub fn exposures<'a>(runs: impl IntoIterator<Item = &'a Run> + Clone) -> Vec<Exposure> {
    let mut roles = seccomp::roles(runs.clone());
    // Where guest code runs on the host kernel, its own filter is all that stands in its way.
    let has_guest = roles.iter().any(|role| role.role.is_guest());
    let faces_guest =
        |role: &Role| if has_guest { role.is_guest() } else { !BYSTANDERS.contains(&&**role) };
    roles.retain(|role| faces_guest(&role.role));
    let lossy = runs.clone().into_iter().flat_map(Run::gaps).any(|gap| gap.spoils_confinement());

    let mut used = Vec::new();
    for run in runs {
        used.extend(run.rows().map(|(row, _)| row).filter(|row| {
            let runtime = run.sandboxes.get(&row.sandbox).map_or("", |sandbox| &sandbox.runtime);
            row.phase != Phase::Setup
                && row.outcome.reached_kernel()
                && faces_guest(&row.role)
                && !signature::is_machinery(runtime, row)
        }));
    }
    let exposure = |name| {
        let signature = signature::of(name)?;
        let touched = used.iter().filter(|row| signature.is_interface(row));
        let filterable = roles.iter().filter(|_| !signature.calls.is_empty());
        let reaches: Vec<_> = touched
            .map(|row| (Reach::Touched, &row.role))
            .chain(filterable.map(|role| (under_ceiling(signature, role, lossy), &role.role)))
            .collect();
        let reach = reaches.iter().map(|&(reach, _)| reach).min()?;
        let widest = reaches.into_iter().filter(|&(each, _)| each == reach);
        Some(Exposure { name, reach, roles: widest.map(|(_, role)| role.clone()).collect() })
    };
    PROBES.into_iter().filter_map(exposure).collect()
}

fn under_ceiling(signature: &Signature, role: &RoleCeiling, lossy: bool) -> Reach {
    let ceiling = match &role.filter {
        Filter::None => return Reach::Open,
        Filter::Lost => return Reach::Unknown,
        Filter::Known(ceiling) => ceiling,
    };
    let reaches = signature.calls.iter().map(|call| {
        match ceiling.admits(Abi::X86_64, &call.name, call.detail.as_deref()) {
            Some(true) => Reach::Open,
            Some(false) if !lossy => Reach::Filtered,
            _ => Reach::Unknown,
        }
    });
    reaches.min().unwrap_or(Reach::Unknown)
}
