//! `observatory merge`: joins recordings into one.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use observatory_core::{
    analysis::compare::{self, Merged},
    output::report::{self, format::plural},
};

#[derive(clap::Args)]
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
    let _ = io::stderr().write_all(report::status(&footprint).as_bytes());
    Ok(ExitCode::SUCCESS)
}
