//! `observatory export`: a seccomp profile or a timeline from a recording.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use observatory_core::{
    analysis::{
        export::{Draft, Options, ThreadPolicies},
        seccomp,
    },
    footprint::{Footprint, Runs},
};
use observatory_support::files::{
    is_standard_stream,
    output::{self, Access},
};

use super::{
    args::SandboxArgs,
    print::{next_step, print, print_report_on_stderr, shell_path},
};

const EXAMPLES: &str = "Examples:
  observatory export out/runc.obs -o profile.json
  observatory export out/runc.obs --to kubernetes --log -o profile.yaml
  observatory export logged/runc.obs --base profile.json -o mended.json
  observatory export out/runc.obs --base default.json --close unused -o closed.json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A recording, or - for standard input
    #[arg(required_unless_present = "base")]
    file: Option<PathBuf>,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// What to make of it [default: oci-seccomp]
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT")]
    to: Option<Format>,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Start from this profile, and add the recorded calls that it refuses
    #[arg(long, value_name = "PROFILE", help_heading = "Profiles")]
    base: Option<PathBuf>,
    /// Make a profile that logs calls and lets them through, in place of refusing them
    #[arg(long, help_heading = "Profiles")]
    log: bool,
    /// Also refuse these kernel interfaces, as `exposure` names them, even if they were used. With
    /// --base, `unused` stands for each risky one that the recording did not use
    #[arg(long, value_name = "INTERFACE", value_delimiter = ',', help_heading = "Profiles")]
    close: Vec<String>,
    /// Only the calls of these roles
    #[arg(long, value_delimiter = ',', help_heading = "Profiles")]
    role: Vec<String>,
    /// Allow each call with any arguments
    #[arg(long, help_heading = "Profiles")]
    names_only: bool,
    /// Make a profile even from a recording that lost events
    #[arg(long, help_heading = "Profiles")]
    force: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A container's seccomp profile, for runc, Docker, Podman or a kubelet's folder
    OciSeccomp,
    /// The same as a SeccompProfile, for the Security Profiles Operator
    #[value(alias = "k8s")]
    Kubernetes,
    /// SystemCallFilter= lines, for a service's unit file
    Systemd,
    /// A policy for each kind of thread, as firecracker takes it
    Seccompiler,
    /// A timeline, for ui.perfetto.dev
    Perfetto,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let output = args.output.as_deref().filter(|path| !is_standard_stream(path));
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        output
            .and_then(identity)
            .is_none_or(|out| Some(out) != args.file.as_deref().and_then(identity)),
        "-o names the recording itself; choose another file"
    );
    let format = args.to.unwrap_or(Format::OciSeccomp);
    ensure!(
        args.base.is_none() && args.close.is_empty()
            || matches!(format, Format::OciSeccomp | Format::Kubernetes),
        "--base and --close work with --to oci-seccomp and --to kubernetes"
    );
    ensure!(
        !args.log || !matches!(format, Format::Seccompiler | Format::Perfetto),
        "--log works with --to oci-seccomp, --to kubernetes and --to systemd"
    );
    let mut has_advice = true;
    let (text, notes) = match format {
        Format::Perfetto => (timeline(&args)?, Vec::new()),
        Format::Seccompiler => {
            let policies = ThreadPolicies::new(&args.footprint()?, &args.options())?;
            (serde_json::to_string_pretty(&policies.json())? + "\n", policies.notes)
        }
        _ => {
            let (text, draft) = profile(&args, format)?;
            has_advice = !draft.is_of_a_runtime();
            (text, draft.notes)
        }
    };
    notes.iter().for_each(|note| log::warn!("{note}"));
    match output {
        Some(path) => output::replace(path, Access::Private, text.as_bytes())?,
        None => print(&text)?,
    }
    if let Some(advice) = output.filter(|_| has_advice).and_then(|path| advice(format, path)) {
        print_report_on_stderr(&next_step(advice));
    }
    Ok(ExitCode::SUCCESS)
}

fn advice(format: Format, written: &Path) -> Option<String> {
    let name = shell_path(written);
    match format {
        Format::OciSeccomp | Format::Kubernetes => Some(format!(
            "try it, by adding `--profile {name}` to `observatory run --runtime runc`"
        )),
        Format::Perfetto => Some(format!("open {name} at https://ui.perfetto.dev")),
        Format::Systemd | Format::Seccompiler => None,
    }
}

impl Args {
    fn recording(&self) -> Result<&Path> {
        self.file.as_deref().context("name a recording")
    }

    fn footprint(&self) -> Result<Footprint> {
        Ok(self.sandboxes.load(self.recording()?)?)
    }

    fn options(&self) -> Options {
        Options {
            roles: self.role.iter().map(|role| role.trim().into()).collect(),
            names_only: self.names_only,
            force: self.force,
        }
    }
}

/// The text of a profile, and its draft.
fn profile(args: &Args, format: Format) -> Result<(String, Draft)> {
    let options = &args.options();
    let (unused, named): (Vec<_>, Vec<_>) =
        args.close.iter().cloned().partition(|word| word.trim().eq_ignore_ascii_case("unused"));
    ensure!(
        unused.is_empty() || args.base.is_some() && args.file.is_some(),
        "--close unused needs a recording, and the profile to start from with --base"
    );
    let mut draft = match args.base.as_deref().map(seccomp::Profile::read).transpose()? {
        Some(base) if !unused.is_empty() => {
            Draft::without_unused(base, &args.footprint()?, options)?
        }
        Some(profile) if args.file.is_none() => Draft { profile, notes: Vec::new() },
        Some(base) => Draft::mending(base, &args.footprint()?, options)?,
        None if format == Format::Systemd => Draft::for_service(&args.footprint()?, options)?,
        None => Draft::for_container(&args.footprint()?, options)?,
    };
    draft.close(&named)?;
    if args.log {
        draft.log_refusals();
    }
    let text = match format {
        Format::Systemd => draft.systemd(),
        Format::Kubernetes => {
            let name = args.output.as_deref().and_then(Path::file_stem).unwrap_or_default();
            draft.kubernetes(&name.to_string_lossy())?
        }
        _ => serde_json::to_string_pretty(&draft.json())? + "\n",
    };
    Ok((text, draft))
}

fn timeline(args: &Args) -> Result<String> {
    ensure!(
        args.role.is_empty() && !args.names_only,
        "--role and --names-only shape a profile; leave them out for a timeline"
    );
    let mut bytes = Vec::new();
    Runs::open(args.recording()?, &args.sandboxes.filter())?.write_perfetto(&mut bytes)?;
    Ok(String::from_utf8(bytes)?)
}
