//! Turns a scenario's steps into tasks for the agent.

use std::time::Duration;

use anyhow::Result;
use observatory_common::protocol::Task;

use super::{Plan, program};
use crate::run::{
    modules,
    scenario::{Activity, Runtime, Step},
};

/// One task for each step. `patience` is how long the host waits for a step.
pub(crate) fn of_steps(plan: &Plan, patience: Duration) -> Result<Vec<Task>> {
    plan.scenario.steps.iter().map(|step| of_step(plan, step, patience)).collect()
}

fn of_step(plan: &Plan, step: &Step, patience: Duration) -> Result<Task> {
    Ok(match &step.activity {
        &Activity::Work { work, rounds } => Task::Work { work, rounds },
        Activity::Command(words) => {
            program::program(plan, words)?.map_or_else(|| Task::Command(words.clone()), Task::Run)
        }
        Activity::Probe => Task::Probe {
            name: step.name.to_string(),
            cautious: could_load_module(plan, &step.name),
            // The agent gives up first, so that a probe that hangs is a result.
            patience: patience / 4,
        },
        Activity::Leaks => Task::Leaks,
    })
}

fn could_load_module(Plan { runtime, settings, .. }: &Plan, probe: &str) -> bool {
    let may_reach_host = match runtime {
        Runtime::Runc => true,
        // A flag such as --network=host makes it pass sockets on.
        Runtime::Runsc => settings.flags.iter().any(|flag| flag.contains("network")),
        _ => false,
    };
    may_reach_host && !settings.allow_module_load && modules::needs_host_module(probe)
}
