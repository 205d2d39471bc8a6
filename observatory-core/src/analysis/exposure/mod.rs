//! Which kernel interfaces each sandbox can reach, why, and what closes them. See docs/exposure.md.
//!
//! The `interface` table names the gates in front of each. `threads` takes one group of threads
//! through them, and `reach` does so for a sandbox. A `change` is suggested only if the same walk,
//! with that change made, ends at a closed gate.

mod answer;
mod change;
mod filter;
mod interface;
mod reach;
#[cfg(test)]
pub(crate) mod tests;
mod threads;

use std::collections::BTreeSet;

pub use answer::{Answer, Detour, State};
pub use change::{Change, Fix};
pub(crate) use filter::multiplexer;
pub use interface::{Interface, Setting, UnknownInterface, interface_of, interfaces_behind};
pub use reach::{Reach, Verdict};
use serde::Serialize;

use super::sandbox::SandboxLabel;
use crate::{footprint::Run, model::Role};

/// One sandbox and one interface.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Exposure {
    pub interface: &'static str,
    pub state: State,
    /// Whether the guest would first have to take over the sentry or the VMM.
    pub after_takeover: bool,
    /// The roles that have this state.
    pub roles: BTreeSet<Role>,
    /// What it would have to do first, if it is open.
    pub via: Vec<Detour>,
    pub why: String,
    /// Alternatives, the safest first.
    pub close_with: Vec<Fix>,
}

impl Exposure {
    pub fn new(reach: &Reach, interface: &'static Interface) -> Self {
        let verdict = reach.verdict(interface);
        let (why, state) = (verdict.why(), verdict.answer.state);
        let Verdict { answer, after_takeover, roles } = verdict;
        let close_with = if state == State::Closed { Vec::new() } else { reach.fixes(interface) };
        let (interface, via) = (interface.name.as_str(), answer.detours);
        Self { interface, state, after_takeover, roles, via, why, close_with }
    }

    /// The state, as a table shows it.
    pub fn label(&self) -> &'static str {
        match self.state {
            State::Open if self.after_takeover => "open after takeover",
            state => state.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxExposure {
    pub sandbox: SandboxLabel,
    /// Whether it is privileged enough to open closed gates again.
    pub can_undo_gates: bool,
    pub interfaces: Vec<Exposure>,
}

impl SandboxExposure {
    pub fn new(reach: &Reach, interfaces: &[&'static Interface]) -> Self {
        Self {
            sandbox: reach.sandbox.label(),
            can_undo_gates: reach.can_undo_gates(),
            interfaces: interfaces.iter().map(|it| Exposure::new(reach, it)).collect(),
        }
    }
}

/// Every interface, for each sandbox of the run.
pub fn of_run(run: &Run) -> Vec<SandboxExposure> {
    let all = Vec::from_iter(Interface::all());
    Reach::of_run(run).iter().map(|reach| SandboxExposure::new(reach, &all)).collect()
}
