//! `observatory exposure`.

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Result, ensure};
use observatory_core::{
    analysis::exposure::{Interface, State},
    footprint::Footprint,
    output::exposure::Report,
};

use super::args::SandboxArgs;

const EXAMPLES: &str = "Examples:
  observatory exposure --from app.obs          every interface, for each sandbox of a recording
  sudo observatory exposure io_uring --all     can any running sandbox reach io_uring?

With interfaces named, the exit status is 1 if one is touched or open, and 3 if none is but one is unknown.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Interfaces to ask about, such as io_uring, userns or nf_tables [default: all]
    #[arg(value_name = "INTERFACE", value_delimiter = ',')]
    interfaces: Vec<String>,
    /// Answer from these recordings, instead of from a running target
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    #[cfg(feature = "capture")]
    #[command(flatten)]
    live: live::Args,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let named = args.interfaces.iter().map(|name| Interface::named(name));
    let mut named = named.collect::<Result<Vec<_>, _>>()?;
    let mut seen = BTreeSet::new();
    named.retain(|interface| seen.insert(&interface.name));

    let report = Report::new(&footprint(&args)?, &named);
    match args.format {
        Format::Text => super::print_report(&report.text()),
        Format::Markdown => super::print(&report.markdown()),
        Format::Json => super::print_json(&report.json()),
    }?;
    Ok(ExitCode::from(match report.widest() {
        _ if named.is_empty() => 0,
        Some(State::Touched | State::Open) => 1,
        // With no sandbox, nothing was shown to be closed.
        Some(State::Unknown) | None => 3,
        Some(State::Closed) => 0,
    }))
}

fn footprint(args: &Args) -> Result<Footprint> {
    #[cfg(feature = "capture")]
    if let Some(target) = args.live.target.target()? {
        ensure!(args.from.is_empty(), "give either --from or a running target, not both");
        return args.live.look(target, &args.sandboxes);
    }
    ensure!(
        !args.from.is_empty(),
        "name what to examine: a recording with --from FILE, or a target such as --container ID"
    );
    Ok(args.sandboxes.load_all(&args.from)?)
}

#[cfg(feature = "capture")]
mod live {
    use std::{
        io, thread,
        time::{Duration, Instant},
    };

    use anyhow::Result;
    use observatory_capture::{
        interrupt,
        session::Options,
        targets::{POLL_INTERVAL, Progress, Target, Watch},
    };
    use observatory_core::{files::output::temporary, footprint::Footprint};

    use crate::cli::{
        args::SandboxArgs,
        observe::{TargetArgs, parse_duration},
    };

    #[derive(clap::Args)]
    #[group(skip)]
    pub struct Args {
        /// Watch for this many seconds, to see what is in use [default: 1, or until a command ends]
        #[arg(long, value_name = "TIME", value_parser = parse_duration)]
        duration: Option<Duration>,
        #[command(flatten)]
        pub target: TargetArgs,
    }

    impl Args {
        /// Records the target for a while, and leaves it as it is.
        pub fn look(&self, mut target: Target, sandboxes: &SandboxArgs) -> Result<Footprint> {
            let ends_by_itself = matches!(target, Target::Command(_) | Target::Next(_));
            if let Target::Command(command) = &mut target {
                // Standard output is for the answer.
                command.stdout(io::stderr());
            }
            let limit = self.duration.or((!ends_by_itself).then_some(Duration::from_secs(1)));
            // A live run adds up the sandboxes that have ended. A file keeps each one.
            let file = temporary()?;
            interrupt::catch()?;
            let options =
                Options { output: Some(file.path().join("exposure.obs")), ..Options::default() };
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
}
