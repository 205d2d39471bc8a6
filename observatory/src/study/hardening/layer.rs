//! The hardening layers, and what can be said of one.

use std::collections::BTreeMap;

use observatory_core::model::{Role, vocabulary};

vocabulary! {
    Layer {
        Seccomp = "seccomp",
        AppArmor = "apparmor",
        SeLinux = "selinux",
        UserNamespace = "user-namespace",
        Capabilities = "dropped-capabilities",
        NoNewPrivs = "no_new_privs",
        PidsMax = "pids.max",
    }
}

vocabulary! {
    LayerVerdict {
        /// In force on every exposed role, with nothing added.
        Default = "default",
        /// Added, confirmed in force, and the workload passed.
        Stacks = "stacks",
        Breaks = "breaks",
        /// This host lacks it, or the trial proved nothing.
        Untestable = "untestable",
    }
}

/// For each exposed role, whether a layer holds all its threads.
pub type HeldRoles = BTreeMap<Role, bool>;
