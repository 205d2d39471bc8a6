//! What each [`Profile`] confines a container with.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use observatory_core::{
    files::input::{parse_toml, read_text},
    model::{Abi, names, text::Text},
};
use serde::Deserialize;
use serde_json::Value;
use strum::VariantArray;

use crate::run::scenario::Profile;

const DEFAULT: &str = include_str!("../../../../../scenarios/profiles/default.toml");
const MAX_SECCOMP_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Confines {
    pub capabilities: Vec<String>,
    pub no_new_privileges: bool,
    pub masked_paths: Vec<String>,
    pub readonly_paths: Vec<String>,
    pub seccomp: Option<Value>,
}

impl Confines {
    pub fn of(profile: &Profile) -> Result<Self> {
        let default = parse_toml(DEFAULT, "the default profile")?;
        Ok(match profile {
            Profile::Default => default,
            Profile::Bare => Self {
                capabilities: ["CAP_AUDIT_WRITE", "CAP_KILL", "CAP_NET_BIND_SERVICE"]
                    .map(String::from)
                    .into(),
                no_new_privileges: true,
                seccomp: None,
                ..default
            },
            Profile::Privileged => Self { capabilities: our_capabilities(), ..Self::default() },
            Profile::Seccomp(path) => Self { seccomp: Some(read_seccomp(path)?), ..default },
        })
    }
}

/// Our bounding set: a runtime can grant no more.
fn our_capabilities() -> Vec<String> {
    // SAFETY: this request takes no pointer.
    let held =
        |&number: &u32| unsafe { libc::prctl(libc::PR_CAPBSET_READ, u64::from(number)) } == 1;
    (0..64).filter(held).map(|number| names::capability(number).to_string()).collect()
}

/// Takes the `linux.seccomp` object of the OCI specification, alone or in a whole config.json.
fn read_seccomp(path: &Path) -> Result<Value> {
    let shown = path.display();
    let file: Value = serde_json::from_str(&read_text(path, MAX_SECCOMP_BYTES)?)
        .with_context(|| format!("{shown} is not JSON"))?;
    let seccomp = file.pointer("/linux/seccomp").unwrap_or(&file);
    ensure!(
        seccomp["defaultAction"].is_string(),
        "{shown} is not a seccomp profile: it has no `defaultAction`"
    );
    // A runtime ignores these keys, and would allow what they were meant to hold back.
    let conditional = |rule: &Value| {
        ["includes", "excludes"]
            .iter()
            .any(|key| rule[key].as_object().is_some_and(|on| !on.is_empty()))
    };
    ensure!(
        !seccomp["syscalls"].as_array().into_iter().flatten().any(conditional),
        "{shown} has Docker's `includes` or `excludes`, which only Docker resolves; give the \
         config.json of a container that it started with this profile"
    );
    let unknown = unknown_syscalls(seccomp);
    if !unknown.is_empty() {
        let names = unknown.join(", ");
        log::warn!(
            "{shown}: a runtime ignores names that are no x86 syscall: {}",
            Text::from(names)
        );
    }
    Ok(seccomp.clone())
}

fn unknown_syscalls(seccomp: &Value) -> Vec<String> {
    let rules = seccomp["syscalls"].as_array().into_iter().flatten();
    let named =
        rules.filter_map(|rule| rule["names"].as_array()).flatten().filter_map(Value::as_str);
    let known = |name| Abi::VARIANTS.iter().any(|&abi| names::syscall_number(abi, name).is_some());
    named.filter(|name| !known(name)).map(|name| format!("`{name}`")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_syscall_is_noticed() {
        let rules = serde_json::json!({"syscalls": [{"names": ["ptrace", "ptarce", "mmap2"]}]});
        assert_eq!(unknown_syscalls(&rules), ["`ptarce`"]);
    }
}
