//! A sandbox: what it is called, what runs it, and what each of its roles is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Millis, Role, SandboxId, text::Text, vocabulary};

vocabulary! {
    /// Where a sandbox's phases came from. Unlike sources are compared without phase.
    PhaseSource {
        /// Set by the driver of `run`.
        Marked = "marked",
        /// Set by the triggers in the runtime's rules. A guest's boot counts as workload.
        Inferred = "inferred",
        /// Everything is workload.
        None = "none",
    }
}

/// What a role does for its sandbox, as its runtime's rules say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RoleTraits {
    /// It is the untrusted code itself.
    pub untrusted: bool,
    /// It does the guest's work in the host kernel, as a sentry or a vCPU thread does.
    pub serves_guest: bool,
    /// Its calls that never enter the kernel were caught for the runtime to serve.
    pub intercepted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    pub id: SandboxId,
    pub runtime: Text,
    pub version: Option<Text>,
    /// What else shapes its footprint: runsc's platform, runc's profile, a user's flags.
    #[serde(default)]
    pub settings: Vec<Text>,
    pub phases: PhaseSource,
    /// After a late attach, roles are guessed from namespaces and names, not known from lineage.
    #[serde(default)]
    pub roles_inferred: bool,
    /// What its user calls it. For a bare runtime, that is the container's id.
    #[serde(default)]
    pub name: Option<Text>,
    #[serde(default)]
    pub container_id: Option<Text>,
    #[serde(default)]
    pub image: Option<Text>,
    #[serde(default)]
    pub labels: BTreeMap<Text, Text>,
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
            roles: None,
            started: None,
            ended: None,
        }
    }
}
