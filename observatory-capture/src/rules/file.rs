//! A rules file as it is written. docs/concepts.md describes it.

use std::collections::BTreeMap;

use observatory_core::model::RoleTraits;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    pub runtime: String,
    /// The role of the command that `run` starts.
    pub start: String,
    /// For `--next`: a command line starts a sandbox only if it has one of these words.
    #[serde(default)]
    pub start_words: Vec<String>,
    /// A running sandbox is several process trees, each with the sandbox's id as its last argument.
    #[serde(default)]
    pub joined_by_id: bool,
    /// It takes the commands of an OCI runtime, so those that name one container are one sandbox.
    #[serde(default)]
    pub oci: bool,
    /// The options on its command line whose value is the sandbox's name.
    #[serde(default)]
    pub name_options: Vec<String>,
    #[serde(default, rename = "role")]
    pub roles: BTreeMap<String, RoleTable>,
    #[serde(rename = "rule")]
    pub rules: Vec<Transition>,
    #[serde(default)]
    pub late: Vec<LateRule>,
}

/// A `[role.NAME]` table. It differs from [`RoleTraits`] in that a misspelt key is refused.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct RoleTable {
    /// Its calls are workload even after teardown has begun.
    pub untrusted: bool,
    /// Its calls that never enter the kernel were caught for the runtime to serve.
    pub intercepted: bool,
    pub serves_guest: bool,
    pub loads_filter: bool,
    pub shares_memory: bool,
    pub helps: bool,
    /// The role's name is that of the sandbox's launcher.
    pub is_launcher: bool,
}

impl File {
    pub(crate) fn traits(&self, role: &str) -> RoleTraits {
        let RoleTable {
            untrusted,
            intercepted,
            serves_guest,
            loads_filter,
            shares_memory,
            helps,
            is_launcher: _,
        } = self.roles.get(role).copied().unwrap_or_default();
        if self.roles.values().any(|role| role.serves_guest || role.loads_filter) {
            return RoleTraits {
                untrusted,
                serves_guest,
                intercepted,
                loads_filter,
                shares_memory,
                helps,
            };
        }
        // In a file that sets neither key, the names of the roles imply those two traits.
        match RoleTraits::assumed(&self.runtime, role) {
            _ if untrusted || intercepted || shares_memory => {
                RoleTraits { untrusted, intercepted, shares_memory, ..RoleTraits::default() }
            }
            assumed => assumed,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum On {
    Exec,
    ExecAs,
    Rename,
    Fork,
    Filter,
    KvmRun,
    Confined,
    CreateVm,
}

/// A `[[rule]]` table: the event on which a thread takes a role.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Transition {
    /// None of them: a program outside any sandbox, which then opens a new one.
    #[serde(default)]
    pub from: Vec<String>,
    pub on: On,
    /// Whole names, or beginnings followed by `*`. None of them: any name.
    #[serde(default)]
    pub names: Vec<String>,
    /// For a filter: it counts only if it has at least this many instructions.
    pub min_instructions: Option<u32>,
    pub to: String,
    #[serde(default)]
    pub starts_guest: bool,
}

/// Guesses the role of a thread that was already running. Every condition that is given must hold.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LateRule {
    pub role: String,
    /// The thread's own name.
    #[serde(default)]
    pub names: Vec<String>,
    /// The name of its process.
    #[serde(default)]
    pub processes: Vec<String>,
    /// Its argv[0], without any folder.
    #[serde(default)]
    pub commands: Vec<String>,
    /// The role of its parent process.
    #[serde(default)]
    pub parents: Vec<String>,
    /// Whether it is in another pid namespace than the recorder, or is known to be in a container.
    pub own_pid_namespace: Option<bool>,
}
