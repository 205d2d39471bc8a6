//! The driver of libkrun. It is a library, so `observatory krun` is the program that hosts it.

mod library;

use std::{
    convert::Infallible,
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use library::Library;
use observatory_core::model::Text;

use super::{
    Ending, MEMORY_MIB, PATIENCE, VCPUS,
    kernel::{self, Kernel},
    monitor_command, nested_kvm_setting, root,
};
use crate::run::{
    runtime::{
        AGENT_PATH, Driver, Engine, GUEST_ENVIRONMENT, Launch, Plan, RunDir, Transport, Unavailable,
    },
    scenario::Settings,
};

const SONAME: &str = "libkrun.so.1";
/// Looked for only to say that it is not supported.
const NEXT_SONAME: &str = "libkrun.so.2";
const FIX: &str = "install libkrun and libkrunfw (https://github.com/containers/libkrun), \
                   or name the library with --binary";

pub(crate) struct Libkrun;

impl Driver for Libkrun {
    fn find(&self, settings: &Settings) -> Result<Engine, Unavailable> {
        // The loader would search for a bare file name, where the user means this folder.
        let chosen = settings.binary.as_ref().map(|path| Path::new(".").join(path));
        let open_installed = || {
            Library::open(SONAME.as_ref())
                .or_else(|error| Library::open(NEXT_SONAME.as_ref()).or(Err(error)))
        };
        let program = chosen
            .as_deref()
            .map_or_else(open_installed, Library::open)
            .and_then(|library| library.path())
            .map_err(|error| Unavailable::new(format!("{error:#}"), FIX))?;
        check_supported(&program)?;
        Unavailable::of_kvm()?;
        if settings.kernel.is_some() {
            kernel::choose(settings)?;
        } else if !library::has_firmware() {
            let fix = "install it, or name a kernel with --kernel";
            return Err(Unavailable::new(
                "cannot load libkrunfw, which holds the guest's kernel",
                fix,
            ));
        }
        Ok(Engine { version: version_of(&program), program })
    }

    fn prepare(&self, engine: &Engine, plan: &Plan, run_dir: &RunDir) -> Result<Launch> {
        let mut command = monitor_command(&env::current_exe()?);
        command.arg("krun").arg("--library").arg(&engine.program);
        command.arg("--root").arg(root::build(plan, run_dir)?);
        let mut settings = vec![nested_kvm_setting(plan.settings.nested_kvm)];
        if plan.settings.nested_kvm {
            command.arg("--nested-kvm");
        }
        if let Some(path) = &plan.settings.kernel {
            let kernel = Kernel::open(path)?;
            command.arg("--kernel").arg(kernel.as_uncompressed(run_dir)?);
            settings.push(kernel.setting());
        }
        if !Library::open(&engine.program)?.can_disable_sockets() {
            command.arg("--tsi");
            settings.push("--tsi".into());
        }
        command.args(&plan.settings.flags);
        Ok(Launch { command, settings, transport: Transport::Pipes, patience: PATIENCE })
    }
}

/// Before 1.16 its init cannot hand process 1 to the agent, and 2.0 has another interface.
fn check_supported(library: &Path) -> Result<(), Unavailable> {
    let name = library.file_name().unwrap_or_default().to_string_lossy();
    let version = name.split_once(".so.").map_or("", |(_, version)| version);
    let mut numbers = version.split('.').map(|number| number.parse::<u32>().ok());
    match (numbers.next().flatten(), numbers.next().flatten()) {
        (None, _) | (Some(1), None | Some(16..)) => Ok(()),
        _ => Err(Unavailable::new(
            format!("libkrun {version} is not supported"),
            "install a 1.x release from 1.16 on, or name one with --binary",
        )),
    }
}

/// libkrun has no version call: its file is named as `libkrun.so.1.19.0`.
fn version_of(library: &Path) -> Option<Text> {
    let (_, version) = library.file_name()?.to_str()?.split_once(".so.")?;
    version.contains('.').then(|| version.into())
}

/// The guest that `observatory krun` boots.
#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct LibkrunGuest {
    /// The libkrun to load
    #[arg(long)]
    library: PathBuf,
    /// The folder to share as the guest's root; it holds the agent
    #[arg(long)]
    root: PathBuf,
    /// An uncompressed kernel, in place of libkrunfw's
    #[arg(long)]
    kernel: Option<PathBuf>,
    /// Offer KVM to the guest
    #[arg(long)]
    nested_kvm: bool,
    /// Keep libkrun's own networking, which makes the guest's sockets on the host
    #[arg(long)]
    tsi: bool,
}

impl LibkrunGuest {
    /// Turns this process into the monitor. libkrun ends it when the guest ends.
    pub fn boot(&self) -> Result<Infallible> {
        let library = Library::open(&self.library)?;
        library.log_errors()?;
        let context = library.create_context()?;
        context.set_size(VCPUS, MEMORY_MIB)?;
        context.set_root(&self.root)?;
        if let Some(kernel) = &self.kernel {
            context.set_kernel(kernel)?;
        }
        if self.nested_kvm {
            context.offer_nested_kvm()?;
        }
        if !self.tsi {
            context.disable_sockets()?;
        }
        // libkrun's init hands process 1 over to the agent.
        let environment = [&GUEST_ENVIRONMENT[..], &["KRUN_INIT_PID1=1"]].concat();
        context.set_command(AGENT_PATH, &Ending::Reboot.agent_arguments(), &environment)?;
        context.start().context("libkrun cannot start the guest")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_soname_alone_is_no_version() {
        let version = |path: &str| version_of(path.as_ref());
        assert_eq!(version("/usr/lib64/libkrun.so.1.19.0").as_deref(), Some("1.19.0"));
        assert_eq!(version("/usr/lib64/libkrun.so.1"), None);
        assert_eq!(version("libkrun.so"), None);
    }
}
