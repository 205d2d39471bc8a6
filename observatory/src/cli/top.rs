//! `observatory top`: joins a target, or recordings, to the screens of [`tui`].

#[cfg(feature = "capture")]
mod live;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;

use crate::tui::{self, Replay};

const EXAMPLES: &str = "Examples:
  sudo observatory top                    every sandbox on this host, live
  sudo observatory top --container web    one of them
  observatory top runc.obs runsc.obs      replay two recordings side by side";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Recordings to replay; several are shown side by side
    #[arg(value_name = "FILE")]
    #[cfg_attr(feature = "capture", arg(conflicts_with_all = ["output", "WatchArgs"]))]
    #[cfg_attr(not(feature = "capture"), arg(required = true))]
    files: Vec<PathBuf>,
    #[cfg(feature = "capture")]
    #[command(flatten)]
    live: live::LiveArgs,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    #[cfg(feature = "capture")]
    if args.files.is_empty() {
        return live::run(args.live);
    } else if args.live.target.target()?.is_some() {
        anyhow::bail!("give recordings to replay or a target to watch, not both");
    }
    tui::replay(Replay::open(&args.files)?).map(|()| ExitCode::SUCCESS)
}
