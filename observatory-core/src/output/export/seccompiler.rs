//! A policy for each kind of thread, in the JSON that firecracker's seccompiler takes.

use serde_json::{Value, json};

use crate::analysis::export::{
    ThreadPolicies,
    policy::{Alternative, Policy},
};

impl ThreadPolicies {
    /// In the JSON that firecracker's seccompiler takes.
    pub fn json(&self) -> Value {
        let filter =
            |it| json!({"default_action": "trap", "filter_action": "allow", "filter": rules(it)});
        self.by_role.iter().map(|(role, policy)| (role.as_str(), filter(policy))).collect()
    }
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
