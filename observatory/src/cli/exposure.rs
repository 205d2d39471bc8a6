//! `observatory exposure`.

#[cfg(feature = "capture")]
mod live;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Result, bail, ensure};
use observatory_core::{
    analysis::exposure::{Interface, State},
    footprint::Footprint,
    output::ExposureReport,
};

use super::{
    args::{ReportFormat, SandboxArgs},
    print::{print_json, shell_path, shell_word},
};

const EXAMPLES: &str = "Examples:
  observatory exposure --from app.obs          every interface that a recorded sandbox can reach
  sudo observatory exposure --all              every running sandbox on one page, the worst first
  sudo observatory exposure io_uring --all     can any running sandbox reach io_uring?

With interfaces named, the exit status is 1 if one is touched or open, and 3 if none is but one is unknown.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Interfaces to ask about, such as io_uring, userns or nf_tables [default: all]
    #[arg(value_name = "INTERFACE", value_delimiter = ',')]
    interfaces: Vec<String>,
    /// Answer from these recordings, instead of from a running target
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: ReportFormat,
    #[cfg(feature = "capture")]
    #[command(flatten)]
    live: live::Args,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let mut named =
        args.interfaces.iter().map(|name| interface(name)).collect::<Result<Vec<_>>>()?;
    let mut seen = BTreeSet::new();
    named.retain(|interface| seen.insert(&interface.name));

    let report = ExposureReport::new(&footprint(&args)?, &named);
    let json = || print_json(&report.json());
    args.format.print(|| report.document(), json, advice(&args, &report))?;
    Ok(ExitCode::from(match report.widest() {
        // With no sandbox, nothing was shown to be closed.
        None => 3,
        _ if named.is_empty() => 0,
        Some(State::Touched | State::Open) => 1,
        Some(State::Unknown) => 3,
        Some(State::Closed) => 0,
    }))
}

/// Most commands take a recording in this place, so people give one here too.
fn interface(name: &str) -> Result<&'static Interface> {
    match Interface::named(name) {
        Err(_) if Path::new(name).is_file() => {
            bail!("to answer from a recording, write --from {}", shell_word(name))
        }
        found => Ok(found?),
    }
}

fn advice(args: &Args, report: &ExposureReport) -> Option<String> {
    if let Some(worst) = report.worst_of_many() {
        let name = shell_word(&worst);
        return Some(format!(
            "add `--sandbox {name}` to see all that it can reach, and what closes each"
        ));
    }
    let (name, flags) = (report.closable_by_seccomp()?, args.sandboxes.flags());
    let (first, file) = match &args.from[..] {
        [file] => ("", shell_path(file)),
        [] => ("record the sandbox with `observatory record`; then ", "FILE".to_owned()),
        _ => ("", "FILE".to_owned()),
    };
    Some(format!(
        "{first}`observatory export {file}{flags} --close {name}` writes a seccomp profile that refuses it"
    ))
}

fn footprint(args: &Args) -> Result<Footprint> {
    #[cfg(feature = "capture")]
    if let Some(target) = args.live.target.target()? {
        ensure!(args.from.is_empty(), "give either --from or a running target, not both");
        return args.live.look(target, &args.sandboxes);
    }
    ensure!(
        !args.from.is_empty(),
        "name what to examine: a recording with --from FILE, or a target such as --container ID"
    );
    // `--from` takes every word after it.
    for file in args.from.iter().filter(|file| !file.exists()).filter_map(|file| file.to_str()) {
        ensure!(
            file.split(',').any(|name| Interface::named(name).is_err()),
            "{} was taken for a recording; name the interfaces before --from",
            shell_word(file)
        );
    }
    Ok(args.sandboxes.load_all(&args.from)?)
}
