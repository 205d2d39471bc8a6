//! Says how far `run` has come: a spinner on a terminal, and a line for each run anywhere.

use std::{
    process::ExitStatus,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget};
use observatory_capture::{
    run::runtime::{Finished, Hooks, Plan},
    session::Session,
};
use observatory_common::protocol::Stream;
use observatory_core::model::Phase;
use observatory_support::phrase::duration;

use crate::{
    cli::{print, streams},
    tui::LiveRuns,
};

pub(crate) struct Progress<'a> {
    /// The runtime, the scenario and which run.
    title: String,
    spinner: ProgressBar,
    /// Under `--tui`: where the runs are shown.
    live_runs: Option<&'a LiveRuns>,
    runtime: &'static str,
    /// The stream on which a job's output has left a line open.
    open_line: Option<Stream>,
    /// How the job of the current run ended.
    pub job_status: Option<ExitStatus>,
}

impl<'a> Progress<'a> {
    pub(crate) fn on_stderr() -> Self {
        Self {
            title: String::new(),
            spinner: ProgressBar::hidden(),
            live_runs: None,
            runtime: "",
            open_line: None,
            job_status: None,
        }
    }

    pub(crate) fn on_screen(live_runs: &'a LiveRuns) -> Self {
        Self { live_runs: Some(live_runs), ..Self::on_stderr() }
    }

    pub(crate) fn begin(&mut self, plan: &Plan, number: u16, runs: u16) {
        self.title = format!("{} · {}", plan.runtime, plan.scenario.name);
        if runs > 1 {
            self.title += &format!(" · run {number} of {runs}");
        }
        self.job_status = None;
        self.runtime = plan.runtime.into();
        self.live_runs.inspect(|live_runs| live_runs.say(self.title.as_str()));
        self.spinner = ProgressBar::new_spinner().with_message(self.title.clone());
        self.spinner.enable_steady_tick(Duration::from_millis(120));
    }

    pub(crate) fn end(&mut self, finished: &Result<Finished>) {
        self.spinner.finish_and_clear();
        self.open_line.take().inspect(|&stream| write(stream, "\n"));
        match (self.live_runs, finished) {
            (Some(live_runs), Err(error)) => live_runs.fail(format!("{}: {error:#}", self.runtime)),
            (Some(live_runs), Ok(_)) => live_runs.say(""),
            (None, _) => {}
        }
        if let Ok(Finished { failure, run, .. }) = finished {
            let how = if failure.is_some() { "failed after" } else { "done in" };
            let took = duration(self.spinner.elapsed());
            let why =
                run.refusals_before_failure().map(|why| format!(": {why}")).unwrap_or_default();
            write(Stream::Errors, &format!("{} · {how} {took}{why}\n", self.title));
        }
    }
}

/// A reader that has gone away is no reason to stop the job.
fn write(stream: Stream, text: &str) {
    let _ = print::write(stream, text);
}

impl Hooks for Progress<'_> {
    fn started(&mut self, session: &Arc<Session>) {
        if let Some(live_runs) = self.live_runs {
            live_runs.add(self.runtime, session.live());
            live_runs.steer(session);
        }
    }

    fn output(&mut self, stream: Stream, text: &str) -> bool {
        if self.live_runs.is_some() {
            return false;
        }
        // The spinner would draw over a line that is still open.
        self.spinner.finish_and_clear();
        self.spinner.set_draw_target(ProgressDrawTarget::hidden());
        self.open_line = (!text.ends_with('\n')).then_some(stream);
        write(stream, text);
        true
    }

    fn job_started(&mut self, timeout: Duration) {
        streams::set_deadline(Instant::now().checked_add(timeout));
    }

    fn job_ended(&mut self, status: ExitStatus) {
        streams::set_deadline(None);
        self.job_status = Some(status);
    }

    fn progress(&mut self, phase: Phase, step: Option<&str>) {
        let step = step.map(|step| format!("/{step}")).unwrap_or_default();
        self.spinner.set_message(format!("{} · {phase}{step}", self.title));
    }
}
