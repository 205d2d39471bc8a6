//! Lists the sandboxes that are running on this host.

use anyhow::{Result, bail};
use observatory_core::model::{Sandbox, SandboxId, text::Text};

use super::{
    Target, process,
    survey::{Group, Place, Survey},
    version,
};
use crate::rules::Rules;

pub struct Running {
    pub runtime: Text,
    /// Known only while a process of the runtime runs the host's own copy of it.
    pub version: Option<Text>,
    /// What its user calls it, or else its command line.
    pub name: Text,
    /// The process that runs the guest.
    pub pid: u32,
    /// Its threads, but for those of the program that only launched it.
    pub threads: usize,
    pub filtered_threads: usize,
    pub(super) id: Option<Text>,
    pub(super) roots: Vec<u32>,
}

impl Running {
    pub fn target(&self) -> Target {
        self.id.as_ref().map_or(Target::Pid(self.roots[0]), |id| Target::Container(id.to_string()))
    }
}

pub fn discover() -> Result<Vec<Running>> {
    running(&Rules::load(None)?)
}

fn running(rules: &Rules) -> Result<Vec<Running>> {
    let (processes, mut survey) = (process::all()?, Survey::new(rules));
    let placed = survey.look(&processes, &Vec::from_iter(processes.keys().copied()));
    let mut versions = version::Installed::default();
    let describe = |(index, group): (usize, Group)| {
        let pid = group.anchor?;
        let is_launcher = |role| rules.describe(role).is_some_and(|(_, role)| &**role == "runtime");
        let threads = placed.iter().filter(|thread| matches!(thread.place, Place::Sandbox(of, role) if of == index && !is_launcher(role)));
        let command = || Text::from_bytes(&processes[&pid].arguments().join(&b' '));
        let mut sandbox = Sandbox::inferred(SandboxId::OUTSIDE, group.runtime.clone(), None);
        group.describe(rules, &mut sandbox);
        Some(Running {
            version: versions.of_process(&group.runtime, &group.roots),
            runtime: group.runtime,
            name: sandbox.name.unwrap_or_else(command),
            pid,
            threads: threads.clone().count(),
            filtered_threads: threads
                .filter(|thread| {
                    process::status(thread.tid, "Seccomp").is_some_and(|mode| mode != 0)
                })
                .count(),
            id: group.id,
            roots: group.roots,
        })
    };
    Ok(survey.groups.into_iter().enumerate().filter_map(describe).collect())
}

/// The container with this id, or else this name, or else this start of an id.
pub fn container(rules: &Rules, name: &str) -> Result<Running> {
    let mut all = running(rules)?;
    all.retain(|running| running.id.is_some());
    let ways: [&dyn Fn(&Running) -> bool; 3] = [
        &|running| running.id.as_deref() == Some(name),
        &|running| running.name == name,
        &|running| !name.is_empty() && running.id.as_ref().is_some_and(|id| id.starts_with(name)),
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
