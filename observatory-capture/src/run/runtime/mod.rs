//! Starts a real sandbox around the guest agent, leads it through a scenario, and cleans up.
//!
//! A [`Driver`] knows only how to find its runtime and which command starts it. [`run`] does the
//! rest, the same way for all.

mod channel;
mod engine;
mod lifecycle;
mod oci;
mod output;
mod process;
mod program;
mod run_dir;
mod user;
#[doc(hidden)]
pub mod vm;

use std::{
    process::{Command, ExitStatus},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
pub use channel::Frames;
pub use engine::{Engine, Unavailable};
pub use lifecycle::run;
pub use observatory_common::protocol::Stream;
use observatory_core::{
    footprint::Run,
    model::{Phase, text::Text},
};
pub use run_dir::{RunDir, isolate_mounts};

pub use crate::run::scenario::{Mount, Platform, Profile, Runtime, Settings};
use crate::{
    run::scenario::{Activity, Scenario},
    session::Session,
};

/// The guest agent: a static executable.
pub const AGENT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent"));

/// Where the agent is in a root that [`RunDir::root`] made.
pub const AGENT_PATH: &str = "/.observatory/agent";

/// The agent's environment, and so that of a scenario's commands.
const GUEST_ENVIRONMENT: [&str; 2] =
    ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/"];

/// With any of these, root in a container has ways to become root on the host.
const HOST_CAPABILITIES: [&str; 6] = [
    "ALL",
    "CAP_SYS_ADMIN",
    "CAP_SYS_MODULE",
    "CAP_SYS_RAWIO",
    "CAP_SYS_BOOT",
    "CAP_DAC_READ_SEARCH",
];

/// One run to make.
#[derive(Clone, Debug)]
pub struct Plan {
    pub runtime: Runtime,
    pub scenario: Scenario,
    pub settings: Settings,
}

impl Plan {
    /// With the settings that the scenario has for this runtime.
    pub fn new(runtime: Runtime, scenario: Scenario) -> Self {
        Self { runtime, settings: scenario.settings(runtime), scenario }
    }

    /// Finds the mistakes that can be found without starting anything.
    pub fn check(&self) -> Result<()> {
        let Self { runtime, scenario, settings } = self;
        ensure!(
            scenario.image.is_none() || scenario.rootfs.is_some(),
            "the scenario's image is not unpacked; call `Image::unpack_for` first"
        );
        let may_take_over = !scenario.runs_commands() || settings.allow_privileged_command;
        ensure!(
            settings.profile != Profile::Privileged || may_take_over,
            "a command in a privileged container can take over this host; choose another profile, \
             or pass --allow-privileged-command if you trust it"
        );
        let mut added = scenario.process.cap_add.iter().map(|capability| capability.name());
        if let Some(name) = added.find(|name| HOST_CAPABILITIES.contains(name)) {
            ensure!(
                *runtime != Runtime::Runc || may_take_over,
                "with {name}, a command in runc can take over this host; leave that out, or pass \
                 --allow-privileged-command if you trust it"
            );
        }
        program::identity(self)?;
        for step in &scenario.steps {
            if let Activity::Command(words) = &step.activity {
                program::program(self, words)?;
            }
        }
        if !runtime.is_microvm() {
            let seccomp = oci::Confines::of(&settings.profile, &scenario.process)?.seccomp;
            ensure!(
                seccomp.is_some() || !settings.log_refusals,
                "the profile {} has no seccomp filter, so there is nothing to log",
                settings.profile
            );
        }
        Ok(())
    }

    /// What became of the user's own seccomp profile in a run of this plan, where that is not
    /// what the profile says.
    pub fn profile_warnings(&self, run: &Run) -> Vec<String> {
        let Profile::Seccomp(_) = self.settings.profile else { return Vec::new() };
        let Ok(Some(profile)) = oci::seccomp(self) else { return Vec::new() };
        let mut warnings = profile.differences_from_installed(run);
        if let Some(last) = warnings.last_mut() {
            *last +=
                ". runc drops the rules for calls that its libseccomp does not know; update that";
        }
        let unknown = profile.unknown_syscalls();
        if !unknown.is_empty() {
            let names = Text::from(unknown.join("`, `"));
            warnings.push(format!("a runtime ignores names that are no x86 syscall: `{names}`"));
        }
        warnings
    }
}

pub trait Driver {
    /// Whether the runtime can work here with these settings.
    fn find(&self, settings: &Settings) -> Result<Engine, Unavailable>;

    /// Writes what the runtime needs into the run_dir. It starts nothing.
    fn prepare(&self, engine: &Engine, plan: &Plan, run_dir: &RunDir) -> Result<Launch>;
}

/// How to start a sandbox whose agent speaks on the command's standard input and output.
pub struct Launch {
    /// It must exit with 0 once the agent has returned.
    pub command: Command,
    /// What shapes the footprint besides the version and the user's flags, for the recording.
    pub settings: Vec<Text>,
    pub line: Line,
    /// The time-out, unless the user sets one.
    pub patience: Duration,
}

/// What carries the frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    /// Pipes that carry nothing else.
    Pipes,
    /// Pipes that also carry a kernel's messages.
    Console,
    /// As `Console`, on a raw pseudo-terminal.
    Terminal,
}

/// Lets a caller follow a run, and change the sandbox before it starts. `()` does neither.
pub trait Hooks {
    /// Has the last word on a container's OCI configuration.
    fn edit_spec(&mut self, _spec: &mut serde_json::Value, _run_dir: &RunDir) -> Result<()> {
        Ok(())
    }

    /// Has the last word on the runtime's command, but for its standard streams.
    fn wrap(&mut self, command: Command, _run_dir: &RunDir) -> Result<Command> {
        Ok(command)
    }

    /// The collector runs; the sandbox has not started.
    fn started(&mut self, _session: &Arc<Session>) {}

    fn progress(&mut self, _phase: Phase, _step: Option<&str>) {}

    /// A piece of a job's output, safe to print. Returns whether the user has now seen it; if
    /// not, its end is kept to explain a failure.
    fn output(&mut self, _stream: Stream, _text: &str) -> bool {
        false
    }

    /// A job's command has ended.
    fn job_ended(&mut self, _status: ExitStatus) {}

    /// The last step is done, and the sandbox still lives.
    fn inspect(&mut self, _session: &Session) -> Result<()> {
        Ok(())
    }
}

impl Hooks for () {}

/// A run that was recorded, whether or not its sandbox did all that it was asked.
pub struct Finished {
    pub run: Run,
    /// Why it did not. The run then has a gap that says the same.
    pub failure: Option<Text>,
}

impl Runtime {
    /// The runtime as it is installed, or what it lacks here and the fix.
    pub fn find(self, settings: &Settings) -> Result<Engine, Unavailable> {
        self.driver().find(settings)
    }

    fn driver(self) -> &'static dyn Driver {
        match self {
            Self::Runc => &oci::Runc,
            Self::Runsc => &oci::Runsc,
            Self::Firecracker => &vm::Firecracker,
            Self::CloudHypervisor => &vm::CloudHypervisor,
            Self::Libkrun => &vm::Libkrun,
        }
    }
}
