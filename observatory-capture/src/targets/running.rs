//! Attaches to what is already running, or is about to.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::statfs::{CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, statfs};
use observatory_common::kernel::{Discovery, Found, Identity, Name, RoleId, Traits};
use observatory_core::{
    files::{PhaseMark, Record},
    model::{Gap, GapKind, Phase, Sandbox, SandboxId, Text},
};

use super::{
    named,
    survey::{Group, Place, Placed, Survey},
    version,
};
use crate::{
    bpf::slot,
    collect::MAX_PASSES,
    host::{
        cgroup,
        process::{self, Status},
    },
    rules::Rules,
    session::Session,
};

/// Processes to attach to, found before anything is loaded or written.
pub(crate) struct Selection {
    roots: Vec<u32>,
    /// Its members count too, and so do tasks that join it later.
    pub cgroup: Option<PathBuf>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Processes,
    /// The roots make up one container, and the cgroup is its own.
    Container,
    /// The roots make up several. A later exec is known by the id on its runtime's command line.
    Containers,
    /// Every sandbox, and no process outside one.
    Host,
}

impl Selection {
    pub(crate) fn pid(pid: u32) -> Result<Self> {
        let process = (Status::read(pid).ok().and_then(|status| status.numbers("Tgid").next()))
            .with_context(|| format!("there is no process {pid}; check it with ps"))?;
        ensure!(process != std::process::id(), "{pid} is this observatory; name another process");
        Ok(Self { roots: vec![process], cgroup: None, kind: Kind::Processes })
    }

    /// `path` is a folder, or a cgroup's name as /proc/PID/cgroup gives it.
    pub(crate) fn cgroup(path: &Path) -> Result<Self> {
        let (shown, root) =
            (path.display(), cgroup::v2_root().context("cgroup v2 is not mounted; use --pid")?);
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
        Ok(Self { roots: Vec::new(), cgroup: Some(folder), kind: Kind::Processes })
    }

    pub(crate) fn container(rules: &Rules, name: &str) -> Result<Self> {
        let container = named::container(rules, name)?;
        // runsc serves an exec inside its sentry.
        let cgroup =
            own_cgroup(container.pid).filter(|_| !rules.is_joined_by_id(&container.runtime));
        Ok(Self { roots: container.roots, cgroup, kind: Kind::Container })
    }

    pub(crate) fn containers(rules: &Rules, names: &[String]) -> Result<Self> {
        let roots = names.iter().map(|name| Ok(named::container(rules, name)?.roots));
        let roots = roots.collect::<Result<Vec<_>>>()?.concat();
        Ok(Self { roots, cgroup: None, kind: Kind::Containers })
    }

    pub(crate) fn host() -> Self {
        Self { roots: Vec::new(), cgroup: None, kind: Kind::Host }
    }

    /// Follows every thread and descendant. The kernel finds the descendants itself, so after the
    /// first look nobody is missing. Further looks only correct roles.
    pub(crate) fn attach(&self, session: &Session) -> Result<()> {
        let (handle, is_host) = (session.handle(), self.kind == Kind::Host);
        // Before the first look, so that a sandbox which starts meanwhile is found one way or the other.
        match self.kind {
            Kind::Host => handle.control.discover(Discovery::PROGRAMS),
            Kind::Containers => handle.control.discover(Discovery::KNOWN_CONTAINERS),
            Kind::Processes | Kind::Container => {}
        }
        let (mut survey, mut sandboxes, mut total) = (Survey::new(&handle.rules), Vec::new(), 0);
        let mut versions = version::Installed::default();
        for look in 1..=MAX_PASSES {
            let processes = process::all()?;
            let mut roots = self.cgroup.as_deref().map(cgroup::processes).unwrap_or_default();
            // Later, a root's pid could be another process's.
            roots.extend(self.roots.iter().filter(|_| look == 1));
            roots.extend(processes.keys().filter(|_| is_host && look <= 2));
            let mut placed = survey.look(&processes, &roots);
            placed.retain(|thread| !is_host || matches!(thread.place, Place::Sandbox(..)));
            for group in &survey.groups[sandboxes.len()..] {
                let version = versions.of_process(&group.runtime, &group.roots);
                let parent = group.parent.map(|at| &sandboxes[at]).map(|it: &FoundSandbox| it.id);
                sandboxes.push(FoundSandbox::open(session, group, parent, version)?);
            }
            for (group, late) in survey.groups.iter().zip(&mut sandboxes) {
                if group.anchor.is_some() && !handle.control.has_started_guest(late.id) {
                    handle.control.set_guest_started(late.id);
                    late.mark(session, Phase::Workload);
                }
                if !is_host {
                    late.publish(session);
                }
            }
            let found = |thread: Placed| {
                let has_namespaces = matches!(thread.place, Place::Sandbox(group, _) if survey.groups[group].has_namespaces);
                let (identity, is_anchor) = match thread.place {
                    Place::Sandbox(group, role) => (
                        handle.rules.identity(role, slot(sandboxes[group].id)),
                        survey.groups[group].anchor == Some(thread.pid),
                    ),
                    Place::Outside(name) => {
                        (outside(handle.decoder.program_role(Name::new(&name))), false)
                    }
                };
                let has_namespaces =
                    has_namespaces && is_anchor && identity.traits.has(Traits::UNTRUSTED);
                (
                    thread.tid,
                    Found {
                        identity,
                        is_anchor: is_anchor.into(),
                        has_namespaces: has_namespaces.into(),
                    },
                )
            };
            let new = handle.control.enrol(&placed.into_iter().map(found).collect::<Vec<_>>())?;
            total += new;
            if is_host && look == 1 {
                // Only now that every runtime is followed. Earlier, the guest of one that was just
                // starting would have become a second sandbox. The next look finds what this missed.
                handle.control.discover(Discovery::ALL);
            } else if new == 0 {
                break;
            }
        }
        ensure!(
            total > 0 || self.roots.is_empty(),
            "the target ended while we attached; start it again"
        );
        let why = "the target was already running, so its start-up was not seen";
        let gap = Gap { phase: Some(Phase::Setup), ..Gap::new(GapKind::LateAttach, why) };
        if total > 0 && !is_host {
            session.note(Record::Gap(gap.clone()));
        }
        if is_host {
            // The kernel programs may have opened a sandbox of their own for one that was just
            // starting. Ours then has no tasks, and is dropped.
            for unused in sandboxes.extract_if(.., |it| handle.control.discard_if_unused(it.id)) {
                handle.descriptions.discard(unused.id);
            }
            for late in &mut sandboxes {
                late.records.insert(0, Record::Gap(Gap { sandbox: Some(late.id), ..gap.clone() }));
                late.publish(session);
            }
        }
        // A container that was asked for by name stays open for the execs that may join it.
        let is_container = self.kind == Kind::Container;
        for late in sandboxes.iter().skip(is_container.into()) {
            handle.control.release_sandbox(late.id);
        }
        match (survey.groups.first().zip(sandboxes.first()).filter(|_| is_container), &self.cgroup)
        {
            (Some((group, late)), cgroup) => {
                follow_execs(session, &group.runtime, late.id, cgroup.as_deref())
            }
            (None, Some(cgroup)) => handle.control.adopt(cgroup, outside(RoleId::ANY_PROGRAM)),
            (None, None) => Ok(()),
        }
    }
}

/// A sandbox that was found running, and the records of it that have yet to be written.
struct FoundSandbox {
    id: SandboxId,
    records: Vec<Record>,
}

impl FoundSandbox {
    fn open(
        session: &Session,
        group: &Group,
        parent: Option<SandboxId>,
        version: Option<Text>,
    ) -> Result<Self> {
        let (handle, runtime) = (session.handle(), &group.runtime);
        let id = handle.control.open_sandbox(false)?;
        handle.control.nest(id, parent, *runtime == Sandbox::PROCESS);
        let mut sandbox =
            Sandbox { roles_inferred: true, ..Sandbox::inferred(id, runtime.clone(), version) };
        group.describe(&handle.rules, &handle.privacy, &mut sandbox);
        if let Some((container, start)) = group.id.as_ref().zip(handle.rules.start(runtime, 0)) {
            handle.control.set_container(
                id,
                start.role,
                container,
                group.state_folder,
                group.owner,
            );
        }
        handle.descriptions.describe_later(sandbox);
        let mut late = Self { id, records: Vec::new() };
        late.mark(session, Phase::Setup);
        Ok(late)
    }

    fn mark(&mut self, session: &Session, phase: Phase) {
        session.enter_phase(self.id, phase, None);
        let mark = PhaseMark { at: session.now(), sandbox: self.id, phase, step: None };
        self.records.push(Record::Phase(mark));
    }

    fn publish(&mut self, session: &Session) {
        let description = session.handle().descriptions.take_withheld(self.id);
        description.into_iter().chain(self.records.drain(..)).for_each(|it| session.note(it));
    }
}

pub(crate) fn outside(role: RoleId) -> Identity {
    Identity::new(0, role, Traits::NONE)
}

/// The cgroup of a container's init, unless it is one that we, or the whole host, are in.
pub(crate) fn own_cgroup(init: u32) -> Option<PathBuf> {
    let ours = cgroup::v2_folder(std::process::id())?;
    cgroup::v2_folder(init).filter(|folder| !ours.starts_with(folder))
}

/// An exec descends from the engine, not from the container. It is known by joining the cgroup.
pub(crate) fn follow_execs(
    session: &Session,
    runtime: &str,
    id: SandboxId,
    cgroup: Option<&Path>,
) -> Result<()> {
    let handle = session.handle();
    match cgroup.zip(handle.rules.start(runtime, slot(id))) {
        Some((cgroup, identity)) => handle.control.adopt(cgroup, identity),
        None if handle.rules.is_joined_by_id(runtime) => Ok(()),
        None => {
            let why =
                "the container has no cgroup v2 of its own, so an exec into it would not be seen";
            session.note(Record::Gap(Gap::new(GapKind::LostTasks, why)));
            Ok(())
        }
    }
}

/// The name that a task has once it has run this program.
pub(crate) fn name_of(program: &Path) -> Name {
    Name::new(program.file_name().unwrap_or_default().as_encoded_bytes())
}

pub(crate) fn awaited(rules: &Rules, program: &Path) -> Result<Name> {
    let name = name_of(program);
    ensure!(
        rules.opened_by(&name).is_some(),
        "{} is not a known runtime; name one such as runc, runsc or firecracker, or add yours with --rules",
        program.display()
    );
    Ok(name)
}
