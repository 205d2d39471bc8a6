//! Which roles the views list first.

use observatory_core::model::{Role, SandboxId};

use crate::tui::pane::Pane;

/// How close a role is to the untrusted code, closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    /// The untrusted code itself, or a command that was watched without a sandbox.
    Guest,
    /// It works for the guest, as a sentry or a vCPU thread does.
    ServesGuest,
    /// It only starts and stops the sandbox.
    Runtime,
}

impl Rank {
    pub(crate) fn of(pane: &Pane, sandbox: SandboxId, role: &Role) -> Self {
        match pane.run.sandboxes.get(&sandbox).map(|sandbox| sandbox.traits(role)) {
            None if pane.run.sandboxes.is_empty() => Self::Guest,
            Some(traits) if traits.untrusted => Self::Guest,
            Some(traits) if traits.is_exposed() => Self::ServesGuest,
            _ => Self::Runtime,
        }
    }

    /// For a row that adds up several sandboxes: the role's closest rank in any of them.
    pub(crate) fn in_any_sandbox(pane: &Pane, role: &Role) -> Self {
        let ranks = pane.run.sandboxes.keys().map(|&sandbox| Self::of(pane, sandbox, role));
        ranks.min().unwrap_or(Self::Guest)
    }
}
