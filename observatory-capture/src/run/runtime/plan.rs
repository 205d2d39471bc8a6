//! Which runtime is to run which scenario, and how.

use std::time::Duration;

use observatory_core::model::Text;

use crate::run::scenario::{Activity, Network, Runtime, Scenario, Settings, Step};

/// One run to make.
#[derive(Clone, Debug)]
pub struct Plan {
    pub runtime: Runtime,
    pub scenario: Scenario,
    pub settings: Settings,
}

impl Plan {
    /// With the settings that the scenario has for this runtime.
    pub fn new(runtime: Runtime, scenario: Scenario) -> Self {
        Self { runtime, settings: scenario.settings(runtime), scenario }
    }

    /// The command that is the container's own process. `None` if the sandbox runs our agent.
    pub(super) fn own_process(&self) -> Option<(&Text, &[String])> {
        match &self.scenario.steps[..] {
            [Step { name, activity: Activity::Command(words) }]
                if self.scenario.is_job() && !self.runtime.is_microvm() =>
            {
                Some((name, words))
            }
            _ => None,
        }
    }

    /// What the guest is given beyond its root, as the recording's settings name it.
    pub fn openings(&self) -> Vec<String> {
        let Settings { network, .. } = &self.settings;
        let all = [
            self.scenario.process.input.as_ref().map(|_| "input".to_owned()),
            (*network != Network::None).then(|| format!("network={network}")),
            self.settings.has_writable_mount().then(|| "writable_mount".to_owned()),
        ];
        all.into_iter().flatten().collect()
    }

    /// The user's time-out, or else `default`.
    pub(super) fn timeout_or(&self, default: Duration) -> Duration {
        self.settings.timeout.map_or(default, |timeout| timeout.0)
    }
}
