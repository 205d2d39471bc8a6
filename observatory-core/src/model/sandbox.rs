//! A sandbox: what it is called, what runs it, and what each of its roles is.

use std::collections::BTreeMap;

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Millis, Role, SandboxId};
use crate::model::Text;

vocabulary! {
    /// Where a sandbox's phases came from. `run` and `record` decide differently where set-up
    /// ends, so a diff between the two ignores phases.
    pub PhaseSource {
        /// Set by the driver of `run`.
        Marked = "marked",
        /// Set by the triggers in the runtime's rules. A guest's boot counts as workload.
        Inferred = "inferred",
        /// Everything is workload.
        None = "none",
    }
}

/// What a role does for its sandbox, as its runtime's rules say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleTraits {
    /// It is the untrusted code itself.
    pub untrusted: bool,
    /// It does the guest's work in the host kernel, as a sentry or a vCPU thread does.
    pub serves_guest: bool,
    /// Its calls that never enter the kernel were caught for the runtime to serve.
    pub intercepted: bool,
    /// It loads the guest's seccomp filter and then becomes the guest, as runc's init does.
    pub loads_filter: bool,
    /// It does none of the guest's work, but shares its memory with threads that do.
    pub shares_memory: bool,
    /// It is a launcher's own program, which runs inside the sandbox beside the guest.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub helps: bool,
}

impl RoleTraits {
    /// The traits of a role in a recording, or a rules file, from before traits were written down.
    /// This is the only place where a role is judged by its name.
    pub fn assumed(runtime: &str, role: &str) -> Self {
        let none = Self::default();
        match (runtime, role) {
            (_, "guest") => Self { untrusted: true, ..none },
            (_, "init") => Self { loads_filter: true, ..none },
            (_, "stub") => Self { intercepted: true, ..none },
            ("cloud-hypervisor", "runtime") => Self { shares_memory: true, ..none },
            (_, "runtime" | "jailer") | ("runc", "hook") => none,
            _ => Self { serves_guest: true, ..none },
        }
    }

    /// Whether it runs guest code or can be reached by it, and does not only start the sandbox.
    pub fn is_exposed(self) -> bool {
        self.untrusted || self.serves_guest || self.intercepted || self.shares_memory
    }
}

/// One guest, and the processes that its runtime started for it.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Sandbox {
    /// Its number within its run.
    pub id: SandboxId,
    /// The runtime's name, such as `runc`.
    pub runtime: Text,
    /// The runtime's version, if that is known.
    pub version: Option<Text>,
    /// What else shapes its footprint: runsc's platform, runc's profile, a user's flags.
    #[serde(default)]
    pub settings: Vec<Text>,
    /// How its phases are known.
    pub phases: PhaseSource,
    /// After a late attach, roles are guessed from namespaces and names, not known from lineage.
    #[serde(default)]
    pub roles_inferred: bool,
    /// What its user calls it. For a bare runtime, that is the container's id.
    #[serde(default)]
    pub name: Option<Text>,
    /// The id that its runtime was given.
    #[serde(default)]
    pub container_id: Option<Text>,
    /// Its image, as its engine names it.
    #[serde(default)]
    pub image: Option<Text>,
    /// The labels that its engine gave it.
    #[serde(default)]
    pub labels: BTreeMap<Text, Text>,
    /// The file name of the first program that its guest ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Text>,
    /// The sandbox that it runs inside.
    #[serde(default)]
    pub parent: Option<SandboxId>,
    /// What started it through its runtime, such as `codex` or `systemd`.
    #[serde(default)]
    pub launcher: Option<Text>,
    /// The roles that have any trait. `None` in recordings from before traits were kept.
    #[serde(default)]
    pub roles: Option<BTreeMap<Role, RoleTraits>>,
    /// When it was first seen.
    #[serde(default)]
    pub started: Option<Millis>,
    /// When its last task ended. `None` if that was not seen.
    #[serde(default)]
    pub ended: Option<Millis>,
}

impl Sandbox {
    /// The `runtime` of a sandbox that is known only by what confines it.
    pub const PROCESS: &str = "process";
    /// The `runtime` of a virtual machine whose monitor no rule knows.
    pub const KVM: &str = "kvm";

    /// What one of its roles is.
    pub fn traits(&self, role: &Role) -> RoleTraits {
        match &self.roles {
            Some(roles) => roles.get(role).copied().unwrap_or_default(),
            None => RoleTraits::assumed(&self.runtime, role),
        }
    }

    /// One whose phases come from its runtime's rules.
    pub fn inferred(id: SandboxId, runtime: Text, version: Option<Text>) -> Self {
        Self {
            id,
            runtime,
            version,
            settings: Vec::new(),
            phases: PhaseSource::Inferred,
            roles_inferred: false,
            name: None,
            container_id: None,
            image: None,
            labels: BTreeMap::new(),
            program: None,
            parent: None,
            launcher: None,
            roles: None,
            started: None,
            ended: None,
        }
    }
}
