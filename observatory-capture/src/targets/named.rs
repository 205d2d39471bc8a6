//! Finds a running container by the name or id that the user gave.

use anyhow::{Result, bail};
use observatory_core::model::{Sandbox, SandboxId, Text};

use super::survey::{Group, Survey};
use crate::{host::process, rules::Rules, session::Privacy};

pub(crate) struct RunningContainer {
    pub runtime: Text,
    /// The process that runs the guest.
    pub pid: u32,
    pub roots: Vec<u32>,
    id: Text,
    name: Option<Text>,
}

fn running(rules: &Rules) -> Result<Vec<RunningContainer>> {
    let (processes, mut survey) = (process::all()?, Survey::new(rules));
    survey.look(&processes, &Vec::from_iter(processes.keys().copied()));
    let describe = |group: Group| {
        let (pid, id) = group.anchor.zip(group.id.clone())?;
        let mut sandbox = Sandbox::inferred(SandboxId::OUTSIDE, group.runtime.clone(), None);
        group.describe(rules, &Privacy::default(), &mut sandbox);
        let Group { runtime, roots, .. } = group;
        Some(RunningContainer { runtime, pid, roots, id, name: sandbox.name })
    };
    Ok(survey.groups.into_iter().filter_map(describe).collect())
}

/// The container with this id, or else this name, or else this start of an id.
pub(crate) fn container(rules: &Rules, name: &str) -> Result<RunningContainer> {
    let mut all = running(rules)?;
    let ways: [&dyn Fn(&RunningContainer) -> bool; 3] = [
        &|running| running.id == name,
        &|running| running.name.as_deref() == Some(name),
        &|running| !name.is_empty() && running.id.starts_with(name),
    ];
    let way = ways.into_iter().find(|matches| all.iter().any(matches));
    all.retain(|running| way.is_some_and(|matches| matches(running)));
    let shown = Text::from(name);
    match all.len() {
        1 => Ok(all.remove(0)),
        0 => bail!(
            "no running container is named {shown}; `observatory top` lists them, and --pid takes any other"
        ),
        several => bail!("{several} containers start with {shown}; give more of the id"),
    }
}
