//! The flags of `run`, which override a scenario's settings.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{builder::BoolishValueParser, value_parser};
use observatory_capture::run::{
    runtime::{Plan, Platform, Profile, Runtime},
    scenario::Timeout,
};

use super::workload::WorkloadArgs;
use crate::cli::observe::WatchArgs;

const EXAMPLES: &str = "Examples:
  sudo observatory run heavy --runtime runc,runsc -o out
  sudo observatory run --image python:3 --mount .:/src -o out -- python3 /src/job.py
  sudo observatory run --rootfs / --runtime runc --profile seccomp.json -- make --version";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The workload: idle, light, heavy, primitives, leaks, or a TOML file of your own [default: light]
    pub scenario: Option<PathBuf>,
    /// runc, runsc, firecracker, cloud-hypervisor or libkrun [default: all that work here]
    #[arg(long, value_name = "R[,R…]", value_delimiter = ',', value_parser = Runtime::named)]
    runtime: Vec<Runtime>,
    /// Run the scenario this many times in each runtime, into one recording
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=1000))]
    pub runs: u16,
    /// Keep the recordings, as DIR/RUNTIME.obs
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Watch the runs side by side, in the screens of `top`
    #[arg(long)]
    pub tui: bool,
    /// Give up if starting, a step or stopping takes longer than this, as in 30s or 5m
    #[arg(long, value_name = "TIME")]
    timeout: Option<Timeout>,
    #[command(flatten)]
    pub watch: WatchArgs,

    /// Use this program or library in place of the installed one
    #[arg(long, value_name = "RUNTIME=PATH", value_parser = for_runtime, help_heading = "Runtimes")]
    binary: Vec<(Runtime, String)>,
    /// Pass one argument to a runtime, as in runsc=--directfs=false
    #[arg(long, value_name = "RUNTIME=FLAG", value_parser = for_runtime, help_heading = "Runtimes")]
    flag: Vec<(Runtime, String)>,
    /// runc's confinement: default, bare, privileged, or a seccomp profile (OCI, Docker, Podman or Kubernetes)
    #[arg(long, help_heading = "Runtimes")]
    profile: Option<Profile>,
    /// Let through the calls that runc's profile refuses, to record them for `export --base`
    #[arg(long, help_heading = "Runtimes")]
    log: bool,
    /// Set no_new_privs in runc's container, whatever the profile says
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = "Runtimes")]
    no_new_privileges: Option<bool>,
    /// runsc's platform: ptrace, systrap or kvm
    #[arg(long, value_parser = Platform::named, help_heading = "Runtimes")]
    platform: Option<Platform>,
    /// The kernel that a microVM boots
    #[arg(long, value_name = "FILE", help_heading = "Runtimes")]
    kernel: Option<PathBuf>,
    /// Let a microVM's guest use KVM itself
    #[arg(long, help_heading = "Runtimes")]
    nested_kvm: bool,

    /// Also run the probes that could load a module into the host's kernel
    #[arg(long, help_heading = "Consent")]
    allow_module_load: bool,
    /// Run a scenario's commands even in a privileged container, which does not confine them
    #[arg(long, help_heading = "Consent")]
    allow_privileged_command: bool,
    /// Keep what the guest read in the recording, though it may be the host's own values
    #[arg(long, help_heading = "Consent")]
    keep_leaked_values: bool,

    #[command(flatten)]
    pub workload: WorkloadArgs,
}

pub fn for_runtime(text: &str) -> Result<(Runtime, String), String> {
    let (runtime, value) = text.split_once('=').ok_or("name the runtime first, as in runsc=…")?;
    Ok((Runtime::named(runtime)?, value.to_owned()))
}

impl Args {
    /// The runtimes that were asked for, each once. A flag that applies to none of them is an error.
    pub fn runtimes(&self) -> Result<Vec<Runtime>> {
        let mut asked = Vec::new();
        for &runtime in &self.runtime {
            if !asked.contains(&runtime) {
                asked.push(runtime);
            }
        }
        let runs = |runtime| asked.is_empty() || asked.contains(&runtime);
        let runs_vm = asked.is_empty() || asked.iter().any(|runtime| runtime.is_microvm());
        let flags = [
            ("--binary", self.binary.iter().any(|&(runtime, _)| !runs(runtime))),
            ("--flag", self.flag.iter().any(|&(runtime, _)| !runs(runtime))),
            ("--profile", self.profile.is_some() && !runs(Runtime::Runc)),
            ("--log", self.log && !runs(Runtime::Runc)),
            ("--no-new-privileges", self.no_new_privileges.is_some() && !runs(Runtime::Runc)),
            ("--platform", self.platform.is_some() && !runs(Runtime::Runsc)),
            ("--kernel", self.kernel.is_some() && !runs_vm),
            ("--nested-kvm", self.nested_kvm && !runs_vm),
        ];
        for (flag, has_no_effect) in flags {
            ensure!(
                !has_no_effect,
                "{flag} is for a runtime that --runtime leaves out; add it there, or drop {flag}"
            );
        }
        Ok(asked)
    }

    pub fn adjust(&self, Plan { runtime, settings, .. }: &mut Plan) {
        let its_own = |pairs: &[(Runtime, String)]| -> Vec<String> {
            pairs.iter().filter(|(of, _)| of == runtime).map(|(_, value)| value.clone()).collect()
        };
        settings.binary = its_own(&self.binary).pop().map(PathBuf::from);
        settings.flags.extend(its_own(&self.flag));
        settings.timeout = self.timeout.or(settings.timeout);
        settings.allow_module_load = self.allow_module_load;
        settings.allow_privileged_command = self.allow_privileged_command;
        settings.keep_leaked_values = self.keep_leaked_values;
        match runtime {
            Runtime::Runc => {
                if let Some(profile) = &self.profile {
                    settings.profile = profile.clone();
                }
                settings.log_refusals = self.log;
                settings.no_new_privileges = self.no_new_privileges.or(settings.no_new_privileges);
            }
            Runtime::Runsc => settings.platform = self.platform.or(settings.platform),
            _ => {
                settings.kernel = self.kernel.clone().or(settings.kernel.take());
                settings.nested_kvm |= self.nested_kvm;
            }
        }
    }
}
