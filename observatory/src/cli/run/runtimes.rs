//! The flags that set up the runtimes, which `run` and `study` share.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use observatory_capture::run::scenario::{Network, Platform, Profile, Runtime, Settings, Timeout};

#[derive(clap::Args)]
pub(crate) struct RuntimeArgs {
    /// Give up if starting, a step or stopping takes longer than this, as in 30s or 5m
    #[arg(long, value_name = "TIME")]
    timeout: Option<Timeout>,

    /// Use this program or library in place of the installed one
    #[arg(long, value_name = "RUNTIME=PATH", value_parser = for_runtime, help_heading = "Runtimes")]
    binary: Vec<(Runtime, String)>,
    /// Pass one argument to a runtime, as in runsc=--directfs=false
    #[arg(long, value_name = "RUNTIME=FLAG", value_parser = for_runtime, help_heading = "Runtimes")]
    flag: Vec<(Runtime, String)>,
    /// runc's confinement: default, bare, privileged, or a seccomp profile (OCI, Docker, Podman or Kubernetes)
    #[arg(long, help_heading = "Runtimes")]
    profile: Option<Profile>,
    /// runsc's platform: ptrace, systrap or kvm
    #[arg(long, value_parser = Platform::named, help_heading = "Runtimes")]
    platform: Option<Platform>,
    /// The network that runc and runsc join: none, host, or a namespace's name or path [default: none]
    #[arg(long, value_name = "none|host|NETNS", help_heading = "Runtimes")]
    network: Option<Network>,
    /// The kernel that a microVM boots
    #[arg(long, value_name = "FILE", help_heading = "Runtimes")]
    pub kernel: Option<PathBuf>,

    /// Also make the calls that could load a module into the host's kernel
    #[arg(long, help_heading = "Consent")]
    allow_module_load: bool,
    /// Run your commands or the sweep even in a privileged container, which does not confine them
    #[arg(long, help_heading = "Consent")]
    allow_privileged_command: bool,
}

fn for_runtime(text: &str) -> Result<(Runtime, String), String> {
    let (runtime, value) = text.split_once('=').ok_or("name the runtime first, as in runsc=…")?;
    Ok((Runtime::named(runtime)?, value.to_owned()))
}

impl RuntimeArgs {
    /// Fails for a flag that is meant for one runtime, if that is not run.
    pub(crate) fn ensure_used(&self, is_run: impl Fn(Runtime) -> bool) -> Result<()> {
        let left_out = |pairs: &[(Runtime, String)]| pairs.iter().any(|&(of, _)| !is_run(of));
        ensure_each_used(&[
            ("--binary", left_out(&self.binary)),
            ("--flag", left_out(&self.flag)),
            ("--profile", self.profile.is_some() && !is_run(Runtime::Runc)),
            ("--platform", self.platform.is_some() && !is_run(Runtime::Runsc)),
        ])
    }

    /// Overrides what a scenario has set.
    pub(crate) fn adjust(&self, runtime: Runtime, settings: &mut Settings) {
        let its_own = |(of, value): &(Runtime, String)| (*of == runtime).then(|| value.clone());
        settings.binary = self.binary.iter().rev().find_map(its_own).map(PathBuf::from);
        settings.flags.extend(self.flag.iter().filter_map(its_own));
        settings.timeout = self.timeout.or(settings.timeout);
        settings.network = self.network.clone().unwrap_or_default();
        settings.allow_module_load = self.allow_module_load;
        settings.allow_privileged_command = self.allow_privileged_command;
        match runtime {
            Runtime::Runc => {
                if let Some(profile) = &self.profile {
                    settings.profile = profile.clone();
                }
            }
            Runtime::Runsc => settings.platform = self.platform.or(settings.platform),
            _ => settings.kernel = self.kernel.clone().or(settings.kernel.take()),
        }
    }

    /// Where no scenario has set any.
    pub(crate) fn settings(&self, runtime: Runtime) -> Settings {
        let mut settings = Settings::default();
        self.adjust(runtime, &mut settings);
        settings
    }
}

/// Takes each flag with whether it was given for a runtime that is not run.
pub(crate) fn ensure_each_used(flags: &[(&str, bool)]) -> Result<()> {
    for (flag, has_no_effect) in flags {
        ensure!(
            !has_no_effect,
            "{flag} is for a runtime that --runtime leaves out; add it there, or drop {flag}"
        );
    }
    Ok(())
}
