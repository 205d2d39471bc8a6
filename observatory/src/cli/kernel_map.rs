//! `observatory kernel-map`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use observatory_core::files::KernelMap;
use observatory_support::{
    document::{Block, Document},
    files::{
        is_standard_stream,
        output::{self, Access},
    },
    phrase::plural,
};

use super::print::{print_report, shell_path};

const EXAMPLE: &str = "Example:
  dpkg-deb -x linux-image-$(uname -r)-dbg_*.deb debug
  observatory kernel-map debug -o kernel.map";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub(crate) struct Args {
    /// A folder with the kernel's vmlinux and modules, with their debug information
    #[arg(value_name = "DEBUG_INFO_DIR")]
    debug_info: PathBuf,
    /// Where to write the map
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// This kernel's source tree, or a list of its files: with it, a file that was not built can be told from one that has moved
    #[arg(long, value_name = "DIR|FILE")]
    source: Option<PathBuf>,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let (map, notes) = KernelMap::build(&args.debug_info, args.source.as_deref())?;
    for note in notes {
        log::warn!("{note}; so this map cannot tell which source files were left out of the build");
    }
    let mut bytes = Vec::new();
    map.write(&mut bytes)?;
    output::replace(&args.output, Access::Shared, &bytes)?;
    if !is_standard_stream(&args.output) {
        let [modules, files, functions] = map.sizes();
        let name = output::name(&args.output);
        let [functions, files, modules] =
            [(functions, "function"), (files, "file"), (modules, "module")]
                .map(|(n, noun)| plural(n, noun));
        let build_id = map.build_id().map_or("none, so no recording will match it", |id| id);
        let flag = format!("--map {}", shell_path(&args.output));
        print_report(&Document::from_iter([
            Block::Paragraph(format!(
                "Wrote {name}: {functions} in {files}, from the image and {modules}."
            )),
            Block::Paragraph(format!("Build id: {build_id}")),
            Block::Next(format!("`observatory cves FILE --feed PATH {flag}` uses it")),
        ]))?;
    }
    Ok(ExitCode::SUCCESS)
}
