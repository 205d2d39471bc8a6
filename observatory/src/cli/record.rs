//! `observatory record`.

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::Result;
use observatory_capture::{
    interrupt,
    session::Options,
    targets::{Target, Watch},
};
use observatory_core::{
    files::{self, recording::Trailer},
    output::report,
};

use super::{
    observe::{self, TargetArgs, TimeLimit, WatchArgs},
    print::{next_step, print_report_on_stderr, verbose_part},
};

const EXAMPLES: &str = "Examples:
  sudo observatory record -o app.obs -- runc run app
  sudo observatory record -o web.obs --container web --duration 30s";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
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

pub fn run(args: Args) -> Result<ExitCode> {
    observe::exit_status(record(&args))
}

fn record(args: &Args) -> Result<Option<Trailer>> {
    let mut target = args.target.required()?;
    if let Target::Command(command) = &mut target
        && files::is_standard_stream(&args.output)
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
    let (footprint, name) = (run.into(), files::output::name(&args.output));
    let mut ending = format!("Recorded in {name}\n");
    if !files::is_standard_stream(&args.output) {
        ending += &next_step(&format!("`observatory show {name}` lists every call"));
    }
    let parts = [report::summary(&footprint), verbose_part([&footprint]), ending];
    print_report_on_stderr(&format!("\n{}", report::sections(parts)));
    Ok(trailer)
}
