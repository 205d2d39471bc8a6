//! Turns a scenario's steps into tasks for the agent.

use std::time::Duration;

use anyhow::Result;
use observatory_common::protocol::Task;

use super::{Plan, oci::Confines, program};
use crate::run::{
    modules,
    scenario::{Activity, Network, Profile, Runtime, Step},
    sweep,
};
use observatory_common::protocol::Program;
use observatory_core::model::names;

/// One task for each step. `patience` is how long the host waits for a step.
pub(crate) fn of_steps(plan: &Plan, patience: Duration) -> Result<Vec<Task>> {
    plan.scenario.steps.iter().map(|step| of_step(plan, step, patience)).collect()
}

fn of_step(plan: &Plan, step: &Step, patience: Duration) -> Result<Task> {
    Ok(match &step.activity {
        &Activity::Work { work, rounds } => Task::Work { work, rounds },
        Activity::Command(words) => match program::program(plan, words)? {
            Some(program) => Task::Run(Program { capabilities: capabilities(plan)?, ..program }),
            None => Task::Command(words.clone()),
        },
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
            machine: plan.runtime.is_microvm().then(sweep::machine),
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

/// The set that the agent in a microVM is to keep. A container's runtime has seen to that itself.
fn capabilities(plan: &Plan) -> Result<Option<u64>> {
    let process = &plan.scenario.process;
    if !plan.runtime.is_microvm() || !process.changes_capabilities() {
        return Ok(None);
    }
    let held = Confines::of(&Profile::Default, process)?.capabilities;
    let bits = (0..).zip(names::capabilities()).filter(|(_, it)| held.iter().any(|h| h == it));
    Ok(Some(bits.map(|(bit, _): (u32, _)| 1 << bit).sum()))
}
