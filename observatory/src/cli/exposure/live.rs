//! `observatory exposure` of a target that is running.

use std::{
    io,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use observatory_capture::{
    interrupt,
    session::Options,
    targets::{POLL_INTERVAL, Progress, Target, Watch},
};
use observatory_core::footprint::Footprint;
use observatory_support::files::{input::parse_duration, output::temporary};

use crate::cli::{args::SandboxArgs, observe::TargetArgs};

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Args {
    /// Watch for this many seconds, to see what is in use [default: 1, or until a command ends]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// A folder of role rules to use before the built-in ones
    #[arg(long, value_name = "DIR")]
    rules: Option<PathBuf>,
    #[command(flatten)]
    pub target: TargetArgs,
}

impl Args {
    /// Records the target for a while, and leaves it as it is.
    pub(crate) fn look(&self, mut target: Target, sandboxes: &SandboxArgs) -> Result<Footprint> {
        let ends_by_itself = matches!(target, Target::Command(_) | Target::Next(_));
        if let Target::Command(command) = &mut target {
            // Standard output is for the answer.
            command.stdout(io::stderr());
        }
        let limit = self.duration.or((!ends_by_itself).then_some(Duration::from_secs(1)));
        // A live run adds up the sandboxes that have ended. A file keeps each one.
        let file = temporary()?;
        interrupt::catch()?;
        let options = Options {
            output: Some(file.path().join("exposure.obs")),
            rules: self.rules.clone(),
            ..Options::default()
        };
        let mut watch = Watch::start(target, options)?;
        let start = Instant::now();
        while watch.poll() != Progress::Ended
            && interrupt::received().is_none()
            && limit.is_none_or(|limit| start.elapsed() < limit)
        {
            thread::sleep(4 * POLL_INTERVAL);
        }
        watch.finish()?;
        Ok(sandboxes.load(&file.path().join("exposure.obs"))?)
    }
}
