//! `observatory kernel-map`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use observatory_core::{
    files::{
        self,
        kernel_map::KernelMap,
        output::{self, Access},
    },
    output::report::format::plural,
};

use super::print::{next_step, print_report};

const EXAMPLE: &str = "Example:
  dpkg-deb -x linux-image-$(uname -r)-dbg_*.deb debug
  observatory kernel-map debug -o kernel.map";

#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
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

pub fn run(args: Args) -> Result<ExitCode> {
    let (map, notes) = KernelMap::build(&args.debug_info, args.source.as_deref())?;
    for note in notes {
        log::warn!("{note}; so this map cannot tell which source files were left out of the build");
    }
    let mut bytes = Vec::new();
    map.write(&mut bytes)?;
    output::replace(&args.output, Access::Shared, &bytes)?;
    if !files::is_standard_stream(&args.output) {
        let [modules, files, functions] = map.sizes();
        let name = output::name(&args.output);
        print_report(&format!(
            "Wrote {name}: {} in {}, from the image and {}.\nBuild id: {}\n{}",
            plural(functions, "function"),
            plural(files, "file"),
            plural(modules, "module"),
            map.build_id().map_or("none, so no recording will match it", |id| id),
            next_step(&format!("`observatory cves FILE --feed PATH --map {name}` uses it")),
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
