//! Which kernel interfaces each sandbox can reach, why, and what closes them. See docs/exposure.md.
//!
//! The `interface` table names the gates in front of each. `threads` takes one group of threads
//! through them, and `reach` does so for a sandbox. A `change` is suggested only if the same walk,
//! with that change made, ends at a closed gate.

mod act;
mod alike;
mod answer;
mod change;
mod files;
mod filter;
mod interface;
mod kvm;
mod reach;
mod reason;
mod risk;
#[cfg(test)]
pub(crate) mod tests;
mod threads;

use std::{collections::BTreeSet, sync::Arc};

use schemars::JsonSchema;
use serde::Serialize;

use super::sandbox::SandboxLabel;
use crate::{
    footprint::Run,
    model::{Role, Text},
};

pub(crate) use alike::Alike;
pub(crate) use answer::Detour;
pub use answer::State;
pub use change::Fix;
pub(crate) use change::{Change, bypasses};
pub(crate) use files::{Access, Level, Network};
pub(crate) use filter::multiplexer;
pub(crate) use interface::KvmFeature;
pub(crate) use interface::Setting;
pub use interface::{Interface, UnknownInterface};
pub(crate) use reach::{Reach, Verdict};
pub(crate) use reason::Reason;
pub use reason::Why;
pub use risk::Risk;

/// One sandbox and one interface.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize)]
pub struct Exposure {
    /// The interface's name.
    pub interface: &'static str,
    /// Whether ordinary programs do not need the interface, and kernel escapes have used it.
    pub risky: bool,
    /// Whether a risky act was aimed at it, even one that was stopped.
    pub tried: bool,
    /// The widest state of any role that runs or serves the guest.
    pub state: State,
    /// Whether the guest would first have to take over the sentry or the VMM.
    pub after_takeover: bool,
    /// The roles that have this state.
    pub roles: BTreeSet<Role>,
    /// What it would have to do first, if it is open.
    pub(crate) via: Vec<Detour>,
    /// The gates that decided the state.
    pub why: Why,
    /// Alternatives, the safest first.
    pub close_with: Vec<Fix>,
    /// Its state for the programs that the launcher runs beside the command, if it has any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helpers: Option<State>,
}

impl Exposure {
    pub(crate) fn new(reach: &Reach, interface: &'static Interface) -> Self {
        let verdict = reach.verdict(interface);
        let (why, state) = (verdict.why(), verdict.answer.state);
        let Verdict { answer, after_takeover, roles } = verdict;
        let close_with = if state == State::Closed { Vec::new() } else { reach.fixes(interface) };
        let helpers = reach.helpers.as_ref().map(|it| it.verdict(interface).answer.state);
        let (risky, interface, via) = (interface.risky, interface.name.as_str(), answer.detours);
        let tried = reach.tried.contains(interface);
        Self {
            interface,
            risky,
            tried,
            state,
            after_takeover,
            roles,
            via,
            why,
            close_with,
            helpers,
        }
    }
}

/// What one sandbox can reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SandboxExposure {
    /// Which sandbox.
    pub sandbox: SandboxLabel,
    /// The worst first.
    pub risks: Vec<Risk>,
    /// Whether it is privileged enough to open closed gates again.
    pub can_undo_gates: bool,
    /// The answer for each interface that was asked about.
    pub interfaces: Arc<[Exposure]>,
    /// The names of its launcher's helpers.
    pub(crate) helpers: BTreeSet<Text>,
    pub(crate) access: Access,
}

impl SandboxExposure {
    /// For each of these sandboxes, in their order.
    pub(crate) fn of_each(reaches: &[Reach], interfaces: &[&'static Interface]) -> Vec<Self> {
        let mut alike = Alike::new();
        let of_one = |reach| {
            let (can_undo_gates, interfaces) = alike.get(reach, || {
                (
                    reach.can_undo_gates(),
                    interfaces.iter().map(|it| Exposure::new(reach, it)).collect(),
                )
            });
            Self {
                sandbox: reach.sandbox.label(),
                risks: reach.sandbox.run.risks(reach.sandbox.id),
                helpers: reach.helpers.iter().flat_map(|it| it.names()).cloned().collect(),
                access: reach.access(),
                can_undo_gates,
                interfaces,
            }
        };
        reaches.iter().map(of_one).collect()
    }
}

impl Run {
    /// Every interface, for each sandbox of the run.
    pub fn exposure(&self) -> Vec<SandboxExposure> {
        let all = Vec::from_iter(Interface::all());
        SandboxExposure::of_each(&Reach::of_run(self), &all)
    }

    /// The names of the risky interfaces that any of its guests can reach without a takeover.
    pub fn open_risky_interfaces(&self) -> BTreeSet<&'static str> {
        let reaches = Reach::of_run(self);
        let is_open = |interface: &&'static Interface| {
            let mut verdicts = reaches.iter().map(|reach| reach.gates(interface, &[]));
            interface.risky
                && verdicts.any(|it| it.answer.state == State::Open && !it.after_takeover)
        };
        Interface::all().iter().filter(is_open).map(|it| it.name.as_str()).collect()
    }
}
