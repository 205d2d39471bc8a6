//! Says how far `run` has come: a spinner on a terminal, and a line for each run anywhere.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use indicatif::ProgressBar;

use crate::{
    model::Phase,
    report::format::duration,
    runtime::{Finished, Hooks, Plan},
};

pub struct Progress {
    /// The runtime, the scenario and which run.
    title: String,
    spinner: ProgressBar,
}

impl Progress {
    pub fn on_stderr() -> Self {
        Self { title: String::new(), spinner: ProgressBar::hidden() }
    }

    pub fn begin(&mut self, plan: &Plan, number: u16, runs: u16) {
        self.title = format!("{} · {}", plan.runtime, plan.scenario.name);
        if runs > 1 {
            self.title += &format!(" · run {number} of {runs}");
        }
        self.spinner = ProgressBar::new_spinner().with_message(self.title.clone());
        self.spinner.enable_steady_tick(Duration::from_millis(120));
    }

    pub fn end(&mut self, finished: &Result<Finished>) {
        self.spinner.finish_and_clear();
        if let Ok(Finished { failure, .. }) = finished {
            let how = if failure.is_some() { "failed after" } else { "done in" };
            let took = duration(self.spinner.elapsed());
            let _ = writeln!(io::stderr(), "{} · {how} {took}", self.title);
        }
    }
}

impl Hooks for Progress {
    fn progress(&mut self, phase: Phase, step: Option<&str>) {
        let step = step.map(|step| format!("/{step}")).unwrap_or_default();
        self.spinner.set_message(format!("{} · {phase}{step}", self.title));
    }
}
