//! Lists the sandboxes that are running on this host.

use anyhow::{Result, bail};
use observatory_core::model::text::Text;

use super::{
    Target, containers, process,
    survey::{Group, Place, Survey},
    version,
};
use crate::rules::Rules;

pub struct Running {
    pub runtime: Text,
    /// Known only while a process of the runtime runs the host's own copy of it.
    pub version: Option<Text>,
    /// Its container's id, or else its command line.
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
        Some(Running {
            version: versions.of_process(&group.runtime, &group.roots),
            runtime: group.runtime,
            name: group.id.clone().unwrap_or_else(command),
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

/// The container with this id, this name in Docker or Podman, or this start of an id.
pub fn container(rules: &Rules, name: &str) -> Result<Running> {
    let mut all = running(rules)?;
    let is = |id: &str, running: &Running| running.id.as_deref() == Some(id);
    let shown = Text::from(name);
    if !all.iter().any(|running| is(name, running)) {
        match containers::id_of(name) {
            Some(id) if all.iter().any(|running| is(&id, running)) => {
                all.retain(|running| is(&id, running))
            }
            Some(_) => bail!(
                "the container {shown} is not running under runc, crun or runsc; start it, or use --pid"
            ),
            None => all.retain(|running| {
                !name.is_empty() && running.id.as_ref().is_some_and(|id| id.starts_with(name))
            }),
        }
    } else {
        all.retain(|running| is(name, running));
    }
    match all.len() {
        1 => Ok(all.remove(0)),
        0 => bail!(
            "no running container is named {shown}; `observatory top` lists them, and --pid takes any other"
        ),
        several => bail!("{several} containers start with {shown}; give more of the id"),
    }
}
