//! Turns a scenario's steps into tasks for the agent.

use std::time::Duration;

use anyhow::Result;
use observatory_common::protocol::Task;

use super::{Plan, program};
use crate::run::{
    modules,
    scenario::{Activity, Network, Runtime, Step},
    sweep,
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
            cautious: is_cautious(plan) && modules::needs_host_module(&step.name),
            // The agent gives up first, so that a probe that hangs is a result.
            patience: patience / 4,
        },
        Activity::Leaks => Task::Leaks,
        Activity::Sweep => Task::Sweep {
            groups: sweep::groups(plan.runtime, &|it| {
                is_cautious(plan) && modules::socket_needs_host_module(it)
            }),
            patience: patience / 12,
        },
    })
}

/// Whether the guest must make no call that would load a module, if the host's kernel got it.
fn is_cautious(Plan { runtime, settings, .. }: &Plan) -> bool {
    let may_reach_host = match runtime {
        Runtime::Runc => true,
        // With the host's network stack, it passes sockets on.
        Runtime::Runsc => {
            settings.network != Network::None
                || settings.flags.iter().any(|flag| flag.contains("network"))
        }
        _ => false,
    };
    may_reach_host && !settings.allow_module_load
}
