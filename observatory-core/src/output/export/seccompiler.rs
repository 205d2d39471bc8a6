//! A policy for each kind of thread, in the JSON that firecracker's seccompiler takes.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{
    ProfileError,
    policy::{Alternative, Policy, UNSEEN},
    profile::{Options, Profile, Source},
};
use crate::{analysis::sandbox::SandboxView, footprint::Footprint, model::Row};

/// Firecracker wants exactly these, even when it runs without its API thread.
const FIRECRACKER_THREADS: [&str; 3] = ["api", "vcpu", "vmm"];

pub fn seccompiler(footprint: &Footprint, options: &Options) -> Result<Profile, ProfileError> {
    let mut source = Source::new(footprint, options)?;
    let is_firecracker =
        |sandbox: &SandboxView| sandbox.runtime().is_some_and(|runtime| *runtime == "firecracker");
    let roles: BTreeSet<&str> = match source.chosen_roles() {
        chosen if !chosen.is_empty() => chosen,
        _ if source.prefer(is_firecracker) => FIRECRACKER_THREADS.into(),
        _ => source.rows().map(|row| &*row.role).collect(),
    };
    let mut policies = Map::new();
    for role in roles {
        let rows = rows_under_the_filter(&mut source, role);
        let policy = source.policy(role, &rows, &[&UNSEEN.always]);
        let filter = rules(&policy);
        policies.insert(
            role.to_owned(),
            json!({"default_action": "trap", "filter_action": "allow", "filter": filter}),
        );
    }
    Ok(Profile { json: policies.into(), notes: source.notes })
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
        source.notes.push(format!("{role} made i386 or x32 calls, which this format cannot allow"));
    }
    if rows.is_empty() {
        source
            .notes
            .push(format!("{role} was not recorded, so its policy allows none of its work"));
    } else if has_set_up {
        source.notes.push(format!(
            "{role} had no filter, so its policy includes its set-up; record it under a filter for a \
             tighter one"
        ));
    }
    rows
}

fn rules(policy: &Policy) -> Vec<Value> {
    let mut rules = Vec::new();
    for (name, alternatives) in policy.calls() {
        if alternatives.is_empty() {
            rules.push(json!({"syscall": name}));
        }
        for Alternative { comment, tests } in alternatives {
            let args = tests.iter().map(|test| {
                let whole = test.mask == u64::from(u32::MAX);
                let op = if whole { json!("eq") } else { json!({"masked_eq": test.mask}) };
                json!({"index": test.index, "type": "dword", "op": op, "val": test.value})
            });
            rules.push(json!({"syscall": name, "comment": comment, "args": Vec::from_iter(args)}));
        }
    }
    rules
}
