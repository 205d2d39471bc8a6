//! `observatory record`.

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use observatory_capture::{
    interrupt,
    session::Options,
    targets::{Target, Watch},
};
use observatory_core::{files::Trailer, footprint::Footprint};
use observatory_support::{
    document::Document,
    files::{is_standard_stream, output},
};

use super::{
    observe::{self, TargetArgs, TimeLimit, WatchArgs},
    print::{next_step, print_closing_report, shell_path, verbose_part},
};

const EXAMPLES: &str = "Examples:
  sudo observatory record -o app.obs --user root -- runc run app
  sudo observatory record -o web.obs --container web --duration 30s";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Where to write the recording, or - for standard output; a name that ends in .zst is compressed
    #[arg(short, long, value_name = "FILE", default_value = "observatory.obs")]
    output: PathBuf,
    #[command(flatten)]
    limit: TimeLimit,
    #[command(flatten)]
    watch: WatchArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    observe::exit_status(record(&args))
}

fn record(args: &Args) -> Result<Option<Trailer>> {
    let mut target = args.target.required()?;
    if let Target::Command(command) = &mut target
        && is_standard_stream(&args.output)
    {
        // What the command prints would land in the middle of the recording.
        command.stdout(io::stderr());
    }
    interrupt::catch()?;
    let mut watch = Watch::start(
        target,
        Options { output: Some(args.output.clone()), ..args.watch.options() },
    )?;
    observe::follow(&mut watch, args.limit, || true);
    let run = watch.finish()?;
    let trailer = run.trailer.clone();
    // Standard output belongs to the command.
    let (footprint, name) = (Footprint::from(run), output::name(&args.output));
    let next = (!is_standard_stream(&args.output))
        .then(|| format!("`observatory show {}` lists every call", shell_path(&args.output)));
    let ending = Document::paragraph(format!("Recorded in {name}")).and(next_step(next));
    let parts = [footprint.summary(), verbose_part([&footprint]), ending];
    print_closing_report(&Document::of_parts(parts));
    Ok(trailer)
}
