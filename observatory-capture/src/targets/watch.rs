//! A session on a target, and how each kind of target begins and ends.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use observatory_core::{
    files::Record,
    footprint::Run,
    model::{Gap, GapKind, Phase, Sandbox},
};

use super::{
    Target,
    cgroup::WatchedCgroup,
    command::{NotStarted, Started},
    naming,
    running::{self, Selection},
    version::Installed,
};
use crate::{
    collect::Focus,
    host::process::Process,
    interrupt,
    rules::Rules,
    session::{Options, Session},
};

/// How long a command of ours gets to end after each signal.
const PATIENCE: Duration = Duration::from_secs(3);
pub const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Nobody has started the awaited sandbox yet.
    Waiting,
    Running,
    /// The command has ended, but this many of its tasks live on.
    Lingering(u64),
    Ended,
}

pub struct Watch {
    session: Session,
    command: Option<Started>,
    /// A cgroup that is the target: tasks may join it for as long as it exists.
    cgroup: Option<WatchedCgroup>,
    /// Why the target can be followed no longer.
    failure: Option<anyhow::Error>,
    /// The awaited sandbox has yet to be looked at from the outside.
    is_unvisited: bool,
    /// The target is the whole host, which has no end.
    is_host: bool,
}

/// Sets a target going, once there is a session.
type Begin = Box<dyn FnOnce(&mut Watch) -> Result<()>>;

/// Does all that can fail before anything is loaded or written.
fn prepare(target: Target, rules: &Rules) -> Result<Begin> {
    let attach =
        |selection: Selection| -> Begin { Box::new(move |watch| selection.attach(&watch.session)) };
    Ok(match target {
        Target::Command(command) => Box::new(move |watch| {
            watch.command = Some(Started::spawn(&watch.session, command)?);
            Ok(())
        }),
        Target::Pid(pid) => attach(Selection::pid(pid)?),
        Target::Container(name) => attach(Selection::container(rules, &name)?),
        Target::Containers(names) => attach(Selection::containers(rules, &names)?),
        Target::All => attach(Selection::host()),
        Target::Cgroup(path) => {
            let selection = Selection::cgroup(&path)?;
            Box::new(move |watch| {
                watch.cgroup = selection.cgroup.clone().map(WatchedCgroup::new);
                selection.attach(&watch.session)
            })
        }
        Target::Next(program) => {
            let name = running::awaited(rules, &program)?;
            Box::new(move |watch| {
                watch.is_unvisited = true;
                watch.session.handle().control.await_program(name);
                Ok(())
            })
        }
    })
}

impl Watch {
    /// An error that is a [`NotStarted`] carries a shell's exit status.
    pub fn start(target: Target, options: Options) -> Result<Self> {
        Ok(Self::start_with(target, options, |_| Ok(()))?.0)
    }

    /// As [`start`](Self::start), calling `first` before the target's first event.
    pub fn start_with<T>(
        target: Target,
        mut options: Options,
        first: impl FnOnce(&Session) -> Result<T>,
    ) -> Result<(Self, T)> {
        options.target = target.describe(&options.privacy);
        options.scope.attaches = !matches!(target, Target::Command(_));
        let is_host = matches!(target, Target::All);
        options.scope.joins_commands |= is_host || matches!(target, Target::Containers(_));
        options.scope.joins_commands &= !matches!(target, Target::Next(_));
        options.scope.finds_sandboxes = !matches!(target, Target::Next(_));
        ensure!(
            !(is_host && options.kfuncs),
            "--kfuncs would slow every sandbox on the host; name one with --container or --pid"
        );
        let rules = Rules::load(options.rules.as_deref())?;
        let begin = prepare(target, &rules)?;
        let mut watch = Self {
            session: Session::start_with(rules, options)?,
            command: None,
            cgroup: None,
            failure: None,
            is_unvisited: false,
            is_host,
        };
        naming::start(watch.session.handle())?;
        match first(&watch.session).and_then(|made| begin(&mut watch).map(|()| made)) {
            Ok(made) => Ok((watch, made)),
            Err(error) => {
                watch.session.note(Record::Gap(Gap::new(GapKind::Failed, format!("{error:#}"))));
                let status = error.downcast_ref::<NotStarted>().map(|error| error.status);
                watch.session.finish(status)?;
                Err(error)
            }
        }
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Whether the target is one that we did not start.
    pub fn is_attached(&self) -> bool {
        self.command.is_none()
    }

    /// If the target is a cgroup, its removal is no end: the next one of its name is followed.
    pub fn outlast_cgroup(&mut self) {
        self.cgroup.iter_mut().for_each(|cgroup| cgroup.is_awaited = true);
    }

    pub fn poll(&mut self) -> Progress {
        if self.session.has_failed() || self.failure.is_some() {
            return Progress::Ended;
        }
        self.progress()
    }

    fn progress(&mut self) -> Progress {
        if self.session.handle().control.focus() == Focus::Waiting {
            return Progress::Waiting;
        }
        if self.is_host {
            return Progress::Running;
        }
        if self.is_unvisited {
            self.is_unvisited = self.visit().is_none();
        }
        match self.cgroup.as_mut().map(|cgroup| cgroup.poll(&self.session)) {
            Some(Ok(true)) => return Progress::Running,
            Some(Ok(false)) | None => {}
            Some(Err(error)) => {
                self.session.note(Record::Gap(Gap::new(GapKind::LostTasks, format!("{error:#}"))));
                self.failure = Some(error);
                return Progress::Ended;
            }
        }
        let status = self.command.as_mut().map(Started::status);
        match (status, self.session.alive()) {
            (Some(None), _) | (None, 1..) => Progress::Running,
            (_, 0) => Progress::Ended,
            (Some(Some(_)), tasks) => Progress::Lingering(tasks),
        }
    }

    /// Learns the awaited sandbox's version, and follows execs into it if it is a container.
    /// `None` while it is too early.
    fn visit(&self) -> Option<()> {
        let (sandbox, pids, init) = self.session.live().read(|run| {
            let sandbox = run.sandboxes.values().next()?.clone();
            // runc's init is in the container's cgroup from birth; another runtime's may not be.
            let inside = run.tree.alive().find(|thread| {
                let traits = sandbox.traits(&thread.role);
                traits.untrusted || sandbox.runtime == "runc" && traits.loads_filter
            });
            let is_ready =
                inside.is_some() || run.phases.iter().any(|mark| mark.phase != Phase::Setup);
            let pids = Vec::from_iter(run.tree.alive().map(|thread| thread.pid));
            is_ready.then(|| (sandbox, pids, inside.map(|thread| thread.pid)))
        })?;
        let cgroup = init.and_then(running::own_cgroup);
        if init.and_then(Process::read).is_some()
            && let Err(error) = running::follow_execs(
                &self.session,
                &sandbox.runtime,
                sandbox.id,
                cgroup.as_deref(),
            )
        {
            self.session.note(Record::Gap(Gap::new(GapKind::LostTasks, format!("{error:#}"))));
        }
        let version = Installed::default().of_process(&sandbox.runtime, &pids);
        self.session.amend_sandbox(sandbox.id, |sandbox| sandbox.version = version);
        Some(())
    }

    /// Ends the recording. A command of ours that still runs is ended as by Ctrl-C, and killed if it
    /// will not go; anything else is left as it is.
    pub fn finish(mut self) -> Result<Run> {
        let mut stopped = false;
        for signal in [interrupt::to_pass_on(), Signal::SIGTERM, Signal::SIGKILL] {
            let Some(command) = &mut self.command else { break };
            if command.status().is_some() {
                break;
            }
            command.signal(signal);
            stopped = true;
            let deadline = Instant::now() + PATIENCE;
            while self.progress() != Progress::Ended && Instant::now() < deadline {
                thread::sleep(POLL_INTERVAL);
            }
        }
        let status = self.command.as_mut().and_then(Started::status);
        self.session.stop();
        if let Some(gap) = self.shortfall(status, stopped || interrupt::received().is_some()) {
            self.session.note(Record::Gap(gap));
        }
        let has_no_guest = !self.session.handle().control.has_started_any_guest();
        let run = self.session.finish(status);
        if let (Ok(run), Some(1..)) = (&run, status)
            && let Some(Sandbox { id, runtime, .. }) =
                run.sandbox().filter(|_| has_no_guest && !stopped)
            && run.confinement_of(*id).iter().any(|group| group.privileges.uid != 0)
        {
            log::warn!(
                "{runtime} started no guest, and was not root; if it needs that, add `--user root`"
            );
        }
        self.failure.map_or(run, Err)
    }

    /// Why the footprint may be smaller than the target's work: a failed run must not pass for a
    /// small one.
    fn shortfall(&self, status: Option<u8>, stopped: bool) -> Option<Gap> {
        let handle = self.session.handle();
        let never_ran = self.session.live().read(|run| {
            let first =
                run.sandboxes.values().next().filter(|_| !handle.control.has_started_any_guest());
            // A program may make a VM only to see whether it can.
            let first = first.filter(|it| it.runtime != Sandbox::KVM);
            first.map(|sandbox| sandbox.runtime.clone())
        });
        let failed = |why: String| Some(Gap::new(GapKind::Failed, why));
        match (status, never_ran) {
            _ if handle.control.focus() == Focus::Waiting => {
                failed("nobody started the awaited sandbox".to_owned())
            }
            (Some(_), _) if stopped => {
                Some(Gap::new(GapKind::Interrupted, "the command was stopped before its end"))
            }
            (Some(status @ 1..), _) => failed(format!(
                "the command ended with status {status}, so its work may not be whole"
            )),
            (_, Some(runtime)) if !self.is_host => {
                failed(format!("{runtime} was never seen to start a guest"))
            }
            _ if self.is_attached() && self.session.alive() > 0 => Some(Gap {
                phase: Some(Phase::Teardown),
                ..Gap::new(
                    GapKind::Interrupted,
                    "we left while the target still ran, so its end was not seen",
                )
            }),
            _ => None,
        }
    }
}
