//! Attaches to what is already running, or is about to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};
use observatory_common::kernel::{Found, Identity, Name, RoleId, Traits};
use observatory_core::{
    files::recording::Record,
    model::{Gap, GapKind, Phase, Sandbox, SandboxId},
};

use super::{
    discover, process,
    survey::{Place, Placed, Survey},
    version,
};
use crate::{
    kernel::collect::{MAX_PASSES, slot},
    rules::Rules,
    session::Session,
};

/// Processes to attach to, found before anything is loaded or written.
pub struct Selection {
    roots: Vec<u32>,
    /// Its members count too, and so do tasks that join it later.
    pub cgroup: Option<PathBuf>,
    /// Whether the cgroup is that of the one container which the roots make up.
    is_container: bool,
}

impl Selection {
    pub fn pid(pid: u32) -> Result<Self> {
        let process = process::status(pid, "Tgid")
            .with_context(|| format!("there is no process {pid}; check it with ps"))?;
        ensure!(process != std::process::id(), "{pid} is this observatory; name another process");
        Ok(Self { roots: vec![process], cgroup: None, is_container: false })
    }

    /// `path` is a folder, or a cgroup's name as /proc/PID/cgroup gives it.
    pub fn cgroup(path: &Path) -> Result<Self> {
        let (shown, root) = (
            path.display(),
            process::cgroup_root().context("cgroup v2 is not mounted; use --pid")?,
        );
        let kind = |folder: &Path| {
            statfs(folder).ok().filter(|_| folder.is_dir()).map(|found| found.filesystem_type())
        };
        let named = root.join(path.strip_prefix("/").unwrap_or(path));
        let folder = match (kind(path), kind(&named)) {
            (Some(CGROUP2_SUPER_MAGIC), _) => path.to_owned(),
            (Some(CGROUP_SUPER_MAGIC), _) => {
                bail!("{shown} is a cgroup v1; name one under {}, or use --pid", root.display())
            }
            (_, Some(CGROUP2_SUPER_MAGIC)) => named,
            _ => bail!("{shown} is not a cgroup; name a folder under {}", root.display()),
        };
        Ok(Self { roots: Vec::new(), cgroup: Some(folder), is_container: false })
    }

    pub fn container(rules: &Rules, name: &str) -> Result<Self> {
        let container = discover::container(rules, name)?;
        // runsc serves an exec inside its sentry.
        let cgroup =
            own_cgroup(container.pid).filter(|_| !rules.is_joined_by_id(&container.runtime));
        Ok(Self { roots: container.roots, cgroup, is_container: true })
    }

    /// Follows every thread and descendant. The kernel finds the descendants itself, so after the
    /// first look nobody is missing. Further looks only correct roles.
    pub fn attach(&self, session: &Session) -> Result<()> {
        let control = session.control();
        let (mut survey, mut sandboxes, mut total) = (Survey::new(&control.rules), Vec::new(), 0);
        let mut versions = version::Installed::default();
        for look in 1..=MAX_PASSES {
            let mut roots = self.cgroup.as_deref().map(process::in_cgroup).unwrap_or_default();
            // Later, a root's pid could be another process's.
            roots.extend(self.roots.iter().filter(|_| look == 1));
            let placed = survey.look(&process::all()?, &roots);
            for group in &survey.groups[sandboxes.len()..] {
                let version = versions.of_process(&group.runtime, &group.roots);
                let sandbox = Sandbox::inferred(SandboxId::OUTSIDE, group.runtime.clone(), version);
                let (name, container_id) = (group.id.clone(), group.id.clone());
                let sandbox = Sandbox { roles_inferred: true, name, container_id, ..sandbox };
                sandboxes.push(session.describe_sandbox(sandbox)?);
            }
            for (group, &id) in survey.groups.iter().zip(&sandboxes) {
                if group.anchor.is_some() && !control.has_started_guest(id) {
                    control.set_guest_started(id);
                    session.mark(id, Phase::Workload, None);
                }
            }
            let found = |thread: Placed| {
                let (identity, is_anchor) = match thread.place {
                    Place::Sandbox(group, role) => (
                        control.rules.identity(role, slot(sandboxes[group])),
                        survey.groups[group].anchor == Some(thread.pid),
                    ),
                    Place::Outside(name) => {
                        (outside(control.program_role(Name::new(&name))), false)
                    }
                };
                (thread.tid, Found { identity, is_anchor: is_anchor.into() })
            };
            match control.enrol(&placed.into_iter().map(found).collect::<Vec<_>>())? {
                0 => break,
                new => total += new,
            }
        }
        ensure!(
            total > 0 || self.roots.is_empty(),
            "the target ended while we attached; start it again"
        );
        if total > 0 {
            let why = "the target was already running, so its start-up was not seen";
            session.note(Record::Gap(Gap {
                phase: Some(Phase::Setup),
                ..Gap::new(GapKind::LateAttach, why)
            }));
        }
        // A container that was asked for by name stays open for the execs that may join it.
        let others = sandboxes.iter().skip(self.is_container.into());
        others.for_each(|&id| control.release_sandbox(id));
        match (
            survey.groups.first().zip(sandboxes.first()).filter(|_| self.is_container),
            &self.cgroup,
        ) {
            (Some((group, &id)), cgroup) => {
                follow_execs(session, &group.runtime, id, cgroup.as_deref())
            }
            (None, Some(cgroup)) => control.adopt(cgroup, outside(RoleId::ANY_PROGRAM)),
            (None, None) => Ok(()),
        }
    }
}

pub fn outside(role: RoleId) -> Identity {
    Identity::new(0, role, Traits::NONE)
}

/// The cgroup of a container's init, unless it is one that we, or the whole host, are in.
pub fn own_cgroup(init: u32) -> Option<PathBuf> {
    let ours = process::cgroup(std::process::id())?;
    process::cgroup(init).filter(|folder| !ours.starts_with(folder))
}

/// An exec descends from the engine, not from the container. It is known by joining the cgroup.
pub fn follow_execs(
    session: &Session,
    runtime: &str,
    id: SandboxId,
    cgroup: Option<&Path>,
) -> Result<()> {
    let control = session.control();
    match cgroup.zip(control.rules.start(runtime, slot(id))) {
        Some((cgroup, identity)) => control.adopt(cgroup, identity),
        None if control.rules.is_joined_by_id(runtime) => Ok(()),
        None => {
            let why =
                "the container has no cgroup v2 of its own, so an exec into it would not be seen";
            session.note(Record::Gap(Gap::new(GapKind::LostTasks, why)));
            Ok(())
        }
    }
}

/// The name that a task has once it has run this program.
pub fn name_of(program: &Path) -> Name {
    Name::new(program.file_name().unwrap_or_default().as_encoded_bytes())
}

pub fn awaited(rules: &Rules, program: &Path) -> Result<Name> {
    let name = name_of(program);
    ensure!(
        rules.opened_by(&name).is_some(),
        "no rule knows {} as a runtime; name one such as runc, runsc or firecracker, or add yours with --rules",
        program.display()
    );
    Ok(name)
}
