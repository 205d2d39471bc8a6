//! Which runtime is to run which scenario, and how.

use std::time::Duration;

use crate::run::scenario::{Runtime, Scenario, Settings};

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

    /// The user's time-out, or else `default`.
    pub(super) fn timeout_or(&self, default: Duration) -> Duration {
        self.settings.timeout.map_or(default, |timeout| timeout.0)
    }
}
