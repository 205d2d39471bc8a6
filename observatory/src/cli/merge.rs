//! `observatory merge`: joins recordings into one.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use observatory_core::footprint::Merged;
use observatory_support::{document::Document, files::is_standard_stream, phrase::plural};

use super::print::{next_step, print_report_on_stderr, shell_path, verbose_part};

const EXAMPLES: &str = "Examples:
  observatory merge monday.obs tuesday.obs -o both.obs

The result keeps each run, so `show` and `diff` can say in how many runs a call appeared.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// The recordings, in any order; - is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Where to write; it may be one of the inputs, or - for standard output. A name that ends in .zst is compressed
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let Merged { footprint, repeats } = Merged::write(&args.files, &args.output)?;
    if repeats > 0 {
        log::warn!("left out {} given more than once: a run counts once", plural(repeats, "run"));
    }
    // The recording itself may be going to standard output.
    let next = (!is_standard_stream(&args.output)).then(|| {
        let name = shell_path(&args.output);
        format!("`observatory show {name}` says how many runs made each call")
    });
    let parts = [footprint.status(), verbose_part([&footprint]), next_step(next)];
    print_report_on_stderr(&Document::of_parts(parts));
    Ok(ExitCode::SUCCESS)
}
