//! Says how far `run` has come: a spinner on a terminal, and a line for each run anywhere.

use std::{
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use indicatif::ProgressBar;
use observatory_capture::{
    run::runtime::{Finished, Hooks, Plan},
    session::Session,
};
use observatory_core::{model::Phase, output::report::format::duration};

use crate::tui::LiveRuns;

pub struct Progress<'a> {
    /// The runtime, the scenario and which run.
    title: String,
    spinner: ProgressBar,
    /// Under `--tui`: where the runs are shown.
    live_runs: Option<&'a LiveRuns>,
    runtime: &'static str,
}

impl<'a> Progress<'a> {
    pub fn on_stderr() -> Self {
        Self { title: String::new(), spinner: ProgressBar::hidden(), live_runs: None, runtime: "" }
    }

    pub fn on_screen(live_runs: &'a LiveRuns) -> Self {
        Self { live_runs: Some(live_runs), ..Self::on_stderr() }
    }

    pub fn begin(&mut self, plan: &Plan, number: u16, runs: u16) {
        self.title = format!("{} · {}", plan.runtime, plan.scenario.name);
        if runs > 1 {
            self.title += &format!(" · run {number} of {runs}");
        }
        self.runtime = plan.runtime.into();
        self.live_runs.inspect(|live_runs| live_runs.say(self.title.as_str()));
        self.spinner = ProgressBar::new_spinner().with_message(self.title.clone());
        self.spinner.enable_steady_tick(Duration::from_millis(120));
    }

    pub fn end(&mut self, finished: &Result<Finished>) {
        self.spinner.finish_and_clear();
        match (self.live_runs, finished) {
            (Some(live_runs), Err(error)) => live_runs.fail(format!("{}: {error:#}", self.runtime)),
            (Some(live_runs), Ok(_)) => live_runs.say(""),
            (None, _) => {}
        }
        if let Ok(Finished { failure, .. }) = finished {
            let how = if failure.is_some() { "failed after" } else { "done in" };
            let took = duration(self.spinner.elapsed());
            let _ = writeln!(io::stderr(), "{} · {how} {took}", self.title);
        }
    }
}

impl Hooks for Progress<'_> {
    fn started(&mut self, session: &Arc<Session>) {
        self.live_runs.inspect(|live_runs| live_runs.add(self.runtime, session.live()));
    }

    fn progress(&mut self, phase: Phase, step: Option<&str>) {
        let step = step.map(|step| format!("/{step}")).unwrap_or_default();
        self.spinner.set_message(format!("{} · {phase}{step}", self.title));
    }
}
