//! A policy for each kind of thread, as firecracker has them.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Note, Options, ProfileError, Remark,
    policy::{Policy, UNSEEN},
    source::Source,
};
use crate::{
    analysis::sandbox::SandboxView,
    footprint::Footprint,
    model::{Row, Text},
};

/// Firecracker wants exactly these, even when it runs without its API thread.
const FIRECRACKER_THREADS: [&str; 3] = ["api", "vcpu", "vmm"];

/// What each role may call, for a program that gives each kind of thread a filter of its own.
#[derive(Debug)]
pub struct ThreadPolicies {
    pub(crate) by_role: BTreeMap<Text, Policy>,
    /// What their user should know.
    pub notes: Vec<Note>,
}

impl ThreadPolicies {
    /// Allows each role what it did in the recording.
    pub fn new(footprint: &Footprint, options: &Options) -> Result<Self, ProfileError> {
        let mut source = Source::new(footprint, options)?;
        let is_firecracker = |sandbox: &SandboxView| {
            sandbox.runtime().is_some_and(|runtime| *runtime == "firecracker")
        };
        let roles: BTreeSet<&str> = match source.chosen_roles() {
            chosen if !chosen.is_empty() => chosen,
            _ if source.prefer(is_firecracker) => FIRECRACKER_THREADS.into(),
            _ => source.rows().map(|row| &*row.role).collect(),
        };
        let mut by_role = BTreeMap::new();
        for role in roles {
            let rows = rows_under_the_filter(&mut source, role);
            by_role.insert(role.into(), source.policy(Some(role), &rows, &UNSEEN.always));
        }
        Ok(Self { by_role, notes: source.notes })
    }
}

/// The role's native calls, without those made before its filter went in, where it had one.
fn rows_under_the_filter<'a>(source: &mut Source<'a>, role: &str) -> Vec<&'a Row> {
    let mut rows = Vec::new();
    let (mut has_foreign, mut has_set_up) = (false, false);
    for sandbox in &source.sandboxes {
        let of_role = sandbox.rows.iter().map(|&(row, _)| row).filter(|row| &*row.role == role);
        let (native, foreign): (Vec<_>, Vec<_>) =
            of_role.partition(|row| row.abi == Some(source.native));
        let had_filter = native.iter().any(|row| row.filtered);
        has_foreign |= !foreign.is_empty();
        has_set_up |= !had_filter && !native.is_empty();
        rows.extend(native.into_iter().filter(|row| row.filtered == had_filter));
    }
    if has_foreign {
        source.notes.push(Remark::ForeignCalls(role.into()).into());
    }
    if rows.is_empty() {
        source.notes.push(Remark::NotRecorded(role.into()).into());
    } else if has_set_up {
        source.notes.push(Remark::IncludesSetUp(role.into()).into());
    }
    rows
}
