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
    /// This kernel's source tree, or a list of its files: it tells "not built" from "moved" for every file
    #[arg(long, value_name = "DIR|FILE")]
    source: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (map, notes) = KernelMap::build(&args.debug_info, args.source.as_deref())?;
    for note in notes {
        log::warn!("{note}; so this map will call no file of this kernel's source not built");
    }
    let mut bytes = Vec::new();
    map.write(&mut bytes)?;
    output::replace(&args.output, Access::Private, &bytes)?;
    if !files::is_standard_stream(&args.output) {
        let [modules, files, functions] = map.sizes();
        super::print(&format!(
            "Wrote {}: {} in {}, from the image and {}.\nBuild id: {}\n",
            output::name(&args.output),
            plural(functions, "function"),
            plural(files, "file"),
            plural(modules, "module"),
            map.build_id().map_or("none, so no recording will match it", |id| id),
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
