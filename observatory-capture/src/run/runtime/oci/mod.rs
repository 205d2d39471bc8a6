//! The drivers of runc and runsc: an OCI bundle around the agent.

mod bundle;
mod cgroups;
mod profile;
mod spec;

use std::{fs, process::Command, time::Duration};

use anyhow::Result;
use observatory_core::model::Text;
use serde_json::Value;

use super::{Driver, Engine, Launch, Plan, RunDir, Transport, Unavailable};
use crate::{
    host::ledger::Made,
    run::scenario::{Network, Platform, Profile, Runtime, Settings},
};

pub(crate) use bundle::Bundle;
pub(crate) use profile::Confines;
pub(crate) use spec::seccomp;

const CONFIG: &str = "config.json";
/// Where `create` names the process whose end is that of the container.
pub(super) const PID_FILE: &str = "pid";
const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Runc;

impl Driver for Runc {
    fn find(&self, settings: &Settings) -> Result<Engine, Unavailable> {
        Engine::locate("runc", settings, "install it, as with `apt install runc`")
    }

    fn prepare(&self, engine: &Engine, plan: &Plan, run_dir: &RunDir) -> Result<Launch> {
        let shape = vec![format!("profile={}", plan.settings.profile).into()];
        launch(engine, plan, run_dir, shape)
    }
}

pub(crate) struct Runsc;

impl Driver for Runsc {
    fn find(&self, settings: &Settings) -> Result<Engine, Unavailable> {
        let engine = Engine::locate("runsc", settings, "install it, as with `apt install runsc`")?;
        if settings.platform == Some(Platform::Kvm) {
            Unavailable::of_kvm()?;
        }
        Ok(engine)
    }

    fn prepare(&self, engine: &Engine, plan: &Plan, run_dir: &RunDir) -> Result<Launch> {
        let Settings { platform, profile, .. } = &plan.settings;
        let mut shape = Vec::from_iter(platform.map(|it| format!("platform={it}").into()));
        if *profile != Profile::Default {
            shape.push(format!("profile={profile}").into());
        }
        launch(engine, plan, run_dir, shape)
    }
}

fn launch(
    engine: &Engine,
    plan: &Plan,
    run_dir: &RunDir,
    mut settings: Vec<Text>,
) -> Result<Launch> {
    fs::write(run_dir.path(CONFIG), spec::build(plan, run_dir)?.to_string())?;
    for cgroup in cgroups::candidates(run_dir.name())? {
        run_dir.ledger().add(Made::Cgroup(cgroup))?;
    }
    let (mut command, transport) = match plan.own_process() {
        Some(_) => (command(engine, plan, run_dir, "create"), Transport::Raw),
        None => (command(engine, plan, run_dir, "run"), Transport::Pipes),
    };
    if transport == Transport::Raw {
        command.arg("--pid-file").arg(run_dir.path(PID_FILE));
    }
    command.arg("--bundle").arg(run_dir.path("")).arg(run_dir.name());
    let chosen = plan.settings.no_new_privileges;
    settings.extend(chosen.map(|on| format!("no_new_privileges={on}").into()));
    settings.extend(plan.settings.log_refusals.then(|| "log_refusals".into()));
    Ok(Launch { command, settings, transport, patience: PATIENCE })
}

/// The runtime with its flags, up to this subcommand.
pub(super) fn command(engine: &Engine, plan: &Plan, run_dir: &RunDir, subcommand: &str) -> Command {
    let Settings { platform, network, flags, .. } = &plan.settings;
    let mut command = Command::new(&engine.program);
    command.arg("--root").arg(run_dir.path("state"));
    if plan.runtime == Runtime::Runsc {
        // runsc's own stack would take the addresses from the user's namespace, and cannot reach its loopback.
        let is_shared = *network != Network::None
            || plan.bundle().is_ok_and(|it| it.is_some_and(|it| !it.makes("network")));
        command.arg(if is_shared { "--network=host" } else { "--network=none" });
        command.args(platform.map(|it| format!("--platform={it}")));
    }
    // Under systemd these would make runc pass on descriptors, or wait for word from the guest.
    command.args(flags).arg(subcommand).env_remove("LISTEN_FDS").env_remove("NOTIFY_SOCKET");
    command
}

/// Changes the configuration of a bundle that is prepared.
pub(crate) fn edit_spec(
    run_dir: &RunDir,
    edit: impl FnOnce(&mut Value) -> Result<()>,
) -> Result<()> {
    let mut spec = serde_json::from_slice(&fs::read(run_dir.path(CONFIG))?)?;
    edit(&mut spec)?;
    Ok(fs::write(run_dir.path(CONFIG), spec.to_string())?)
}
