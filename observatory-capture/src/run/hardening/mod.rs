//! Adds one hardening layer to a sandbox, for the study's trials. See docs/study.md.

mod apparmor;
mod pids;
mod seccomp;
mod trial;

use std::collections::BTreeMap;

use observatory_core::model::Role;
use observatory_support::vocabulary;

pub use pids::limited_roles;
pub use trial::{Trial, host_lacks};

vocabulary! {
    pub Layer {
        Seccomp = "seccomp",
        AppArmor = "apparmor",
        SeLinux = "selinux",
        UserNamespace = "user-namespace",
        Capabilities = "dropped-capabilities",
        NoNewPrivs = "no_new_privs",
        PidsMax = "pids.max",
    }
}

/// For each exposed role, whether a layer holds all its threads.
pub type HeldRoles = BTreeMap<Role, bool>;
