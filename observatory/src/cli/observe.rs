//! What the commands that observe a running target share: their flags, and how they wait and exit.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use observatory_capture::{
    Scope, interrupt,
    session::{Options, Privacy},
    targets::{self, NotStarted, POLL_INTERVAL, Progress, Target, Watch},
};
use observatory_core::{
    files::Trailer,
    model::{Mode, Surface},
};
use observatory_support::files::{input::parse_duration, is_standard_stream};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "What to observe")]
pub(crate) struct WatchArgs {
    /// Cost less, by not recording how calls ended or which ones seccomp refused
    #[arg(long, conflicts_with = "latency")]
    lean: bool,
    /// Also time each call
    #[arg(long)]
    latency: bool,
    /// Watch only these of lsm, capability, io_uring, kvm_exit, kvm_request, netlink, ioctl_target and path; syscall is always watched
    #[arg(long, value_name = "LIST", value_delimiter = ',', env = "OBSERVATORY_SURFACES")]
    #[arg(value_parser = parse_surface)]
    surfaces: Option<Vec<Surface>>,
    /// Watch every LSM hook, not only the default set; slower to start
    #[arg(long)]
    all_hooks: bool,
    /// Also count the host kernel functions that are entered; slows the target several times
    #[arg(long)]
    kfuncs: bool,
    /// A folder of role rules to use before the built-in ones
    #[arg(long, value_name = "DIR")]
    rules: Option<PathBuf>,
    /// Keep each program's arguments, which may hold secrets
    #[arg(long)]
    keep_arguments: bool,
    /// Keep these labels of a container, beside those that name its workload
    #[arg(long, value_name = "KEY,…", value_delimiter = ',')]
    label: Vec<String>,
}

impl WatchArgs {
    pub(crate) fn options(&self) -> Options {
        let mode = match (self.lean, self.latency) {
            (true, _) => Mode::Lean,
            (_, true) => Mode::Latency,
            _ => Mode::Default,
        };
        let surfaces = self.surfaces.as_ref().map(|list| list.iter().copied().collect());
        let scope = Scope { surfaces, all_hooks: self.all_hooks, ..Scope::default() };
        Options {
            mode,
            scope,
            kfuncs: self.kfuncs,
            rules: self.rules.clone(),
            privacy: Privacy { keep_arguments: self.keep_arguments, labels: self.label.clone() },
            ..Options::default()
        }
    }
}

#[derive(clap::Args, Clone, Copy)]
pub(crate) struct TimeLimit {
    /// Stop after this long, as in 30s or 5m
    #[arg(long, value_parser = parse_duration)]
    pub duration: Option<Duration>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
#[command(group(clap::ArgGroup::new("target").args(["command", "pid", "cgroup", "container", "next", "all_sandboxes"])))]
pub(crate) struct TargetArgs {
    /// Every sandbox on this host: those that run now, and those that start later
    #[arg(long = "all")]
    all_sandboxes: bool,
    /// A running process, with its threads and descendants
    #[arg(long)]
    pid: Option<u32>,
    /// A cgroup v2, with tasks that join it later
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// A running container, by name or id, with later execs; may be repeated
    #[arg(long, value_name = "ID")]
    container: Vec<String>,
    /// The next sandbox that anyone starts with this runtime, from its first call
    #[arg(long, value_name = "PROGRAM")]
    next: Option<PathBuf>,
    /// Run the command as this user [default: the user who ran sudo]
    #[arg(long, value_name = "NAME|UID", requires = "command")]
    user: Option<String>,
    /// The command to start and follow, with all of its descendants
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl TargetArgs {
    /// `None` if the user named no target.
    pub(crate) fn target(&self) -> Result<Option<Target>> {
        if self.command.is_empty() {
            let containers = match &self.container[..] {
                [] => None,
                [one] => Some(Target::Container(one.clone())),
                several => Some(Target::Containers(several.to_vec())),
            };
            return Ok((self.pid.map(Target::Pid))
                .or(self.all_sandboxes.then_some(Target::All))
                .or(self.cgroup.clone().map(Target::Cgroup))
                .or(containers)
                .or(self.next.clone().map(Target::Next)));
        }
        let mut command = targets::parse_command(&self.command)?;
        if let Some(user) = &self.user {
            targets::run_as(&mut command, user)?;
        } else if let Some(user) = targets::run_as_invoking_user(&mut command)? {
            log::warn!("the command runs as {user}, who ran sudo; `--user root` runs it as root");
        }
        Ok(Some(Target::Command(command)))
    }

    pub(crate) fn required(&self) -> Result<Target> {
        self.target()?.ok_or_else(|| {
            anyhow!(
                "name what to watch: `-- COMMAND`, --all, --pid, --cgroup, --container or --next"
            )
        })
    }
}

/// Refuses `-o -` for a command whose standard output is taken.
pub(crate) fn ensure_named_file(output: Option<&Path>, taken_by: &str) -> Result<()> {
    ensure!(
        !output.is_some_and(is_standard_stream),
        "standard output is taken by {taken_by}; give -o the name of a file"
    );
    Ok(())
}

pub(crate) fn parse_surface(text: &str) -> Result<Surface, String> {
    match text.trim().parse() {
        Ok(Surface::Kfunc) => Err("kernel functions have a flag of their own, --kfuncs".to_owned()),
        Ok(surface) => Ok(surface),
        Err(_) => {
            Err("choose from syscall, lsm, capability, io_uring, kvm_exit, kvm_request, netlink, ioctl_target and path".to_owned())
        }
    }
}

/// Waits until the target ends, the time is up, the user interrupts, or `go_on` says no.
pub(crate) fn follow(watch: &mut Watch, limit: TimeLimit, mut go_on: impl FnMut() -> bool) {
    /// No message is printed about tasks that outlive the command by less than this.
    const BRIEF: Duration = Duration::from_millis(300);
    let (start, mut lingering_since, mut said) = (Instant::now(), None, false);
    match watch.poll() {
        Progress::Waiting => log::warn!("waiting for the sandbox to be started (Ctrl-C stops)"),
        _ if watch.is_attached() => {
            log::warn!("attached (Ctrl-C stops, and leaves the target running)")
        }
        _ => {}
    }
    while interrupt::received().is_none()
        && limit.duration.is_none_or(|limit| start.elapsed() < limit)
        && go_on()
    {
        match watch.poll() {
            Progress::Ended => return,
            Progress::Lingering(tasks)
                if !said && lingering_since.get_or_insert_with(Instant::now).elapsed() > BRIEF =>
            {
                log::warn!(
                    "the command has ended; waiting for {tasks} of its tasks that still run (Ctrl-C stops)"
                );
                said = true;
            }
            _ => {}
        }
        // Quick to notice the end of a short command, and nearly idle beside a long one.
        thread::sleep((start.elapsed() / 20).clamp(POLL_INTERVAL, 10 * POLL_INTERVAL));
    }
}

/// The exit status of a command that passes on its child's.
pub(crate) fn exit_status(result: Result<Option<Trailer>>) -> Result<ExitCode> {
    match result {
        Ok(trailer) => {
            Ok(trailer.and_then(|trailer| trailer.status).map_or(ExitCode::SUCCESS, ExitCode::from))
        }
        Err(error) => {
            let error: NotStarted = error.downcast()?;
            log::error!("{error}");
            Ok(error.status.into())
        }
    }
}
