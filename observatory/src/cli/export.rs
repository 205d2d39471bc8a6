//! `observatory export`: a seccomp profile or a timeline from a recording.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, ensure};
use observatory_core::{
    files::{
        self,
        output::{self, Access},
    },
    footprint::{Footprint, Runs},
    output::export::{self, Options, Profile, ProfileError},
};

use super::args::SandboxArgs;

#[derive(clap::Args)]
pub struct Args {
    /// A recording, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// What to make of it
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT")]
    to: Format,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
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

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A container's seccomp profile, for runc, Docker or Kubernetes
    OciSeccomp,
    /// A policy for each kind of thread, as firecracker takes it
    Seccompiler,
    /// A timeline, for ui.perfetto.dev
    Perfetto,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let output = args.output.as_deref().filter(|path| !files::is_standard_stream(path));
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        output.and_then(identity).is_none_or(|out| Some(out) != identity(&args.file)),
        "-o names the recording itself; choose another file"
    );
    let text = match args.to {
        Format::OciSeccomp => profile(&args, export::oci_seccomp)?,
        Format::Seccompiler => profile(&args, export::seccompiler)?,
        Format::Perfetto => timeline(&args)?,
    };
    match output {
        Some(path) => output::replace(path, Access::Private, text.as_bytes())?,
        None => super::print(&text)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn profile(
    args: &Args,
    make: fn(&Footprint, &Options) -> Result<Profile, ProfileError>,
) -> Result<String> {
    let options = Options {
        roles: args.role.iter().map(|role| role.trim().into()).collect(),
        sandbox: None,
        names_only: args.names_only,
        force: args.force,
    };
    let Profile { json, notes } = make(&args.sandboxes.load(&args.file)?, &options)?;
    notes.iter().for_each(|note| log::warn!("{note}"));
    Ok(serde_json::to_string_pretty(&json)? + "\n")
}

fn timeline(args: &Args) -> Result<String> {
    ensure!(
        args.role.is_empty() && !args.names_only,
        "--role and --names-only shape a profile; leave them out for a timeline"
    );
    let mut bytes = Vec::new();
    export::perfetto::write_runs(Runs::open(&args.file, &args.sandboxes.filter())?, &mut bytes)?;
    Ok(String::from_utf8(bytes)?)
}
