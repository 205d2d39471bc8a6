//! The flags of `run`, which override a scenario's settings.

use std::path::PathBuf;

use anyhow::Result;
use clap::{builder::BoolishValueParser, value_parser};
use observatory_capture::run::{runtime::Plan, scenario::Runtime};

use super::{
    runtimes::{RuntimeArgs, ensure_each_used},
    workload::WorkloadArgs,
};
use crate::cli::observe::WatchArgs;

const EXAMPLES: &str = "Examples:
  sudo observatory run heavy --runtime runc,runsc -o out
  sudo observatory run --image python:3 --mount .:/src -o out -- python3 /src/job.py
  sudo observatory run --rootfs / --runtime runc --profile seccomp.json -- make --version";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The workload: idle, light, heavy, sweep, primitives, leaks, or a TOML file of your own [default: light]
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
    #[command(flatten)]
    pub watch: WatchArgs,

    #[command(flatten)]
    setup: RuntimeArgs,
    /// Let through the calls that runc's profile refuses, to record them for `export --base`
    #[arg(long, help_heading = "Runtimes")]
    log: bool,
    /// Set no_new_privs in runc's container, whatever the profile says
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new())]
    #[arg(help_heading = "Runtimes")]
    no_new_privileges: Option<bool>,
    /// Let a microVM's guest use KVM itself
    #[arg(long, help_heading = "Runtimes")]
    nested_kvm: bool,

    /// Keep what the guest read in the recording, though it may be the host's own values
    #[arg(long, help_heading = "Consent")]
    keep_leaked_values: bool,

    #[command(flatten)]
    pub workload: WorkloadArgs,
}

impl Args {
    /// The runtimes that were asked for, each once. A flag that applies to none of them is an error.
    pub(crate) fn runtimes(&self) -> Result<Vec<Runtime>> {
        let mut asked = Vec::new();
        for &runtime in &self.runtime {
            if !asked.contains(&runtime) {
                asked.push(runtime);
            }
        }
        let runs = |runtime| asked.is_empty() || asked.contains(&runtime);
        let runs_vm = asked.is_empty() || asked.iter().any(|runtime| runtime.is_microvm());
        self.setup.ensure_used(runs)?;
        ensure_each_used(&[
            ("--log", self.log && !runs(Runtime::Runc)),
            ("--no-new-privileges", self.no_new_privileges.is_some() && !runs(Runtime::Runc)),
            ("--kernel", self.setup.kernel.is_some() && !runs_vm),
            ("--nested-kvm", self.nested_kvm && !runs_vm),
        ])?;
        Ok(asked)
    }

    pub(crate) fn adjust(&self, Plan { runtime, settings, .. }: &mut Plan) {
        self.setup.adjust(*runtime, settings);
        settings.keep_leaked_values = self.keep_leaked_values;
        settings.nested_kvm |= self.nested_kvm && runtime.is_microvm();
        if *runtime == Runtime::Runc {
            settings.log_refusals = self.log;
            settings.no_new_privileges = self.no_new_privileges.or(settings.no_new_privileges);
        }
    }
}
