//! `observatory top` on a running target.

use std::{
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    process::ExitCode,
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use observatory_capture::{
    interrupt,
    session::{Options, Session},
    targets::{Progress, Target, Watch},
};
use observatory_core::{
    footprint::{Live, Run},
    model::{GapKind, Row, Text},
};
use observatory_support::{files::printable, phrase::plural};

use crate::{
    cli::observe::{self, TargetArgs, WatchArgs},
    tui::{
        self, Feed, Output, Stream,
        steering::{self, Recordings},
    },
};

const ENDED: &str = "the target has ended";

#[derive(clap::Args)]
pub(crate) struct LiveArgs {
    /// Also record, to this file; the key r starts and stops recording
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    watch: WatchArgs,
    #[command(flatten)]
    pub target: TargetArgs,
}

pub(crate) fn run(args: LiveArgs) -> Result<ExitCode> {
    let target = args.target.target()?.unwrap_or(Target::All);
    observe::ensure_named_file(args.output.as_deref(), "the screen")?;
    tui::ensure_terminal()?;
    interrupt::catch()?;
    let mut options = Options { output: args.output, ..args.watch.options() };
    options.scope.traceable = true;
    let mut watched = Watched::start(target, options)?;
    // Even after a panic, a command of ours is ended and the recording gets its trailer.
    let shown = panic::catch_unwind(AssertUnwindSafe(|| tui::watch(&mut watched)));
    let finished = watched.finish();
    watched.say_goodbye();
    shown.unwrap_or_else(|panic| panic::resume_unwind(panic)).and(finished)?;
    let failed = watched.live.read(|run| run.gaps().any(|gap| gap.kind == GapKind::Failed));
    Ok(u8::from(failed).into())
}

/// A target, as the screens see it.
struct Watched {
    /// `None` once the target has ended. The screen stays, to be read.
    watch: Option<Watch>,
    /// The last tick waits for the kernel, for longer than a frame may take.
    finishing: Option<JoinHandle<Result<Run>>>,
    live: Live,
    output: Option<Output>,
    files: Recordings,
    is_host: bool,
}

impl Watched {
    fn start(mut target: Target, options: Options) -> Result<Self> {
        let output = match &mut target {
            Target::Command(command) => Some(Output::capture(command)?),
            _ => None,
        };
        let files = Recordings(Vec::from_iter(options.output.clone()));
        let is_host = matches!(target, Target::All);
        let watch = Watch::start(target, options)?;
        let live = watch.session().live();
        Ok(Self { watch: Some(watch), finishing: None, live, output, files, is_host })
    }

    fn session(&self) -> Result<&Session> {
        Ok(self.watch.as_ref().context(ENDED)?.session())
    }

    fn begin_to_finish(&mut self) {
        if let Some(watch) = self.watch.take() {
            self.finishing = Some(thread::spawn(|| watch.finish()));
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.begin_to_finish();
        let Some(finishing) = self.finishing.take() else { return Ok(()) };
        finishing.join().unwrap_or_else(|panic| panic::resume_unwind(panic)).map(drop)
    }

    /// Leaves on the terminal what the screen was holding back.
    fn say_goodbye(&self) {
        let printed = self.output.iter().flat_map(Output::lines).map(|line| line.to_string());
        let files = self.files.0.iter().map(|file| format!("Recorded in {}", printable(file)));
        let text: String = printed.chain(files).map(|line| line + "\n").collect();
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

impl Feed for Watched {
    fn poll(&mut self) -> Result<Text> {
        let progress = self.watch.as_mut().map_or(Progress::Ended, Watch::poll);
        if progress == Progress::Ended {
            self.begin_to_finish();
        }
        let words = match progress {
            Progress::Waiting => "waiting for the sandbox to be started".to_owned(),
            Progress::Running => "watching".to_owned(),
            Progress::Lingering(tasks) => {
                format!("the command has ended; following {} that it left", plural(tasks, "task"))
            }
            Progress::Ended if self.finishing.as_ref().is_some_and(|it| !it.is_finished()) => {
                "taking the last counts".to_owned()
            }
            Progress::Ended => {
                self.finish()?;
                match self.live.read(|run| run.trailer.as_ref()?.status) {
                    Some(status) => format!("the command ended with status {status}"),
                    None => ENDED.to_owned(),
                }
            }
        };
        Ok(words.into())
    }

    fn read(&self, visit: &mut dyn FnMut(&Run)) {
        self.live.read(visit);
    }

    fn is_host(&self) -> bool {
        self.is_host
    }

    fn can_steer(&self) -> bool {
        self.watch.is_some()
    }

    fn recording(&self) -> Option<PathBuf> {
        self.files.current(self.session().ok()?)
    }

    fn toggle_recording(&mut self) -> Result<Text> {
        let watch = self.watch.as_ref().context(ENDED)?;
        self.files.toggle(watch.session())
    }

    fn trace(&mut self, row: &Row) -> Result<Box<dyn Stream>> {
        steering::stream(self.session()?, row)
    }

    fn output(&self) -> Option<&Output> {
        self.output.as_ref()
    }
}
