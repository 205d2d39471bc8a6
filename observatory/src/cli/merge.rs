//! `observatory merge`: joins recordings into one.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use observatory_core::{
    analysis::compare::{self, Merged},
    files,
    output::report::{self, format::plural},
};

use super::print::{next_step, print_report_on_stderr, verbose_part};

const EXAMPLES: &str = "Examples:
  observatory merge monday.obs tuesday.obs -o both.obs

The result keeps each run, so `show` and `diff` can say in how many runs a call appeared.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The recordings, in any order; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where to write; it may be one of the inputs, or - for standard output. A name that ends in .zst is compressed
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let Merged { footprint, repeats } = compare::merge(&args.files, &args.output)?;
    if repeats > 0 {
        log::warn!("left out {} given more than once: a run counts once", plural(repeats, "run"));
    }
    // The recording itself may be going to standard output.
    let next = (!files::is_standard_stream(&args.output)).then(|| {
        let name = files::printable(&args.output);
        next_step(&format!("`observatory show {name}` says how many runs made each call"))
    });
    let parts = [report::status(&footprint), verbose_part([&footprint]), next.unwrap_or_default()];
    print_report_on_stderr(&report::sections(parts));
    Ok(ExitCode::SUCCESS)
}
