//! `observatory export`: a seccomp profile or a timeline from a recording.

use std::{
    fs,
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, ensure};
use observatory_core::{
    files::recording::create_private,
    footprint::Footprint,
    model::SandboxId,
    output::export::{self, Options, Profile},
};

#[derive(clap::Args)]
pub struct Args {
    /// A recording
    file: PathBuf,
    /// What to make of it
    #[arg(long, value_enum, ignore_case = true, value_name = "FORMAT")]
    to: Format,
    /// Write here, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Only the calls of these roles
    #[arg(long, value_delimiter = ',', help_heading = "Profiles")]
    role: Vec<String>,
    /// Only the calls of this sandbox
    #[arg(long, value_name = "NUMBER", help_heading = "Profiles")]
    sandbox: Option<u32>,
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
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        args.output
            .as_deref()
            .and_then(identity)
            .is_none_or(|out| Some(out) != identity(&args.file)),
        "-o names the recording itself; choose another file"
    );
    // Made in full first, so that a failure leaves an earlier export as it was.
    let text = match args.to {
        Format::OciSeccomp => profile(&args, export::oci_seccomp)?,
        Format::Seccompiler => profile(&args, export::seccompiler)?,
        Format::Perfetto => timeline(&args)?,
    };
    match &args.output {
        Some(path) => create_private(path)?
            .write_all(text.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?,
        None => super::print(&text)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn profile(args: &Args, make: fn(&Footprint, &Options) -> Result<Profile>) -> Result<String> {
    let options = Options {
        roles: args.role.iter().map(|role| role.trim().into()).collect(),
        sandbox: args.sandbox.map(SandboxId),
        names_only: args.names_only,
        force: args.force,
    };
    let Profile { json, notes } = make(&Footprint::open(&args.file)?, &options)?;
    notes.iter().for_each(|note| log::warn!("{note}"));
    Ok(serde_json::to_string_pretty(&json)? + "\n")
}

fn timeline(args: &Args) -> Result<String> {
    ensure!(
        args.role.is_empty() && args.sandbox.is_none() && !args.names_only,
        "--role, --sandbox and --names-only shape a profile; leave them out for a timeline"
    );
    let mut bytes = Vec::new();
    export::perfetto::write(&args.file, &mut bytes)?;
    Ok(String::from_utf8(bytes)?)
}
