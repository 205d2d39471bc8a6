//! A policy for each kind of thread, in the JSON that firecracker's seccompiler takes.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::{
    policy::{Alternative, Policy, UNSEEN},
    profile::{Options, Profile, Source},
};
use crate::{
    footprint::Footprint,
    model::{Abi, Row},
};

/// Firecracker wants exactly these, even when it runs without its API thread.
const FIRECRACKER_THREADS: [&str; 3] = ["api", "vcpu", "vmm"];

pub fn seccompiler(footprint: &Footprint, options: &Options) -> Result<Profile> {
    let mut source = Source::new(footprint, options)?;
    let mut sandboxes = source.runs().flat_map(|run| run.sandboxes.values());
    let roles: BTreeSet<&str> = match source.chosen_roles() {
        chosen if !chosen.is_empty() => chosen,
        _ if sandboxes.any(|sandbox| sandbox.runtime == "firecracker") => {
            FIRECRACKER_THREADS.into()
        }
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
    let (mut rows, foreign): (Vec<&Row>, Vec<&Row>) = source
        .rows()
        .filter(|row| &*row.role == role)
        .partition(|row| row.abi == Some(Abi::X86_64));
    if !foreign.is_empty() {
        source.notes.push(format!("{role} made i386 or x32 calls, which this format cannot allow"));
    }
    if rows.is_empty() {
        source.notes.push(format!("{role} was not recorded, so its policy lets it do no work"));
    } else if rows.iter().any(|row| row.filtered) {
        rows.retain(|row| row.filtered);
    } else {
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
