//! Shows runs side by side while other code carries them out.

use std::{
    panic::{self, AssertUnwindSafe},
    path::PathBuf,
    sync::{Arc, Mutex, Weak},
    thread,
};

use anyhow::{Context, Result, ensure};
use observatory_capture::{interrupt, lock, session::Session};
use observatory_core::{
    footprint::{Live, Run},
    model::{Row, Text},
};

use super::{
    Feed, Stream,
    app::{App, Source},
    screen,
    steering::{self, Recordings},
    terminal::Terminal,
};

/// The runs on show, shared between the screen and the code that makes them.
#[derive(Default)]
pub(crate) struct LiveRuns(Mutex<State>);

#[derive(Default)]
struct State {
    runs: Vec<(String, Live)>,
    /// The session of the run that is going on.
    session: Weak<Session>,
    files: Recordings,
    words: Text,
    failures: Vec<Text>,
    done: bool,
}

impl LiveRuns {
    /// Shows a run, in place of any earlier one of that name.
    pub(crate) fn add(&self, name: &str, live: Live) {
        let runs = &mut lock(&self.0).runs;
        match runs.iter_mut().find(|(known, _)| known == name) {
            Some((_, earlier)) => *earlier = live,
            None => runs.push((name.to_owned(), live)),
        }
    }

    /// Lets the keys `r` and `t` act on this session for as long as it lives.
    pub(crate) fn steer(&self, session: &Arc<Session>) {
        let mut state = lock(&self.0);
        (state.session, state.files) = (Arc::downgrade(session), Recordings::default());
    }

    fn session(&self) -> Result<Arc<Session>> {
        lock(&self.0).session.upgrade().context("no run is going on")
    }

    /// Sets the status line.
    pub(crate) fn say(&self, words: impl Into<Text>) {
        lock(&self.0).words = words.into();
    }

    /// Keeps in the status line why a run could not be made.
    pub(crate) fn fail(&self, why: impl Into<Text>) {
        lock(&self.0).failures.push(why.into());
    }
}

impl Feed for &LiveRuns {
    fn poll(&mut self) -> Result<Text> {
        let State { words, failures, done, .. } = &*lock(&self.0);
        let state = if *done { "finished; q prints the summary" } else { words };
        let failures = failures.iter().map(|why| format!("FAILED {why} · "));
        Ok((failures.collect::<String>() + state).into())
    }

    fn read(&self, visit: &mut dyn FnMut(&Run)) {
        lock(&self.0).runs.iter().for_each(|(_, live)| live.read(&mut *visit));
    }

    fn can_steer(&self) -> bool {
        self.session().is_ok()
    }

    fn recording(&self) -> Option<PathBuf> {
        let session = self.session().ok()?;
        lock(&self.0).files.current(&session)
    }

    fn toggle_recording(&mut self) -> Result<Text> {
        let session = self.session()?;
        // Stopping that file would cost the user the run that they asked to keep.
        ensure!(
            self.recording().is_some() || !session.is_recording(),
            "this run is already being recorded, in the folder that -o names"
        );
        lock(&self.0).files.toggle(&session)
    }

    fn trace(&mut self, row: &Row) -> Result<Box<dyn Stream>> {
        steering::stream(&*self.session()?, row)
    }
}

/// Does `work` on this thread with the screen on another, and returns once both have ended.
///
/// If the user quits before the work is done, the work is interrupted as by Ctrl-C.
pub(crate) fn beside<T>(work: impl FnOnce(&LiveRuns) -> T) -> Result<T> {
    let (terminal, live_runs) = (Terminal::open()?, LiveRuns::default());
    thread::scope(|scope| {
        let viewer = scope.spawn(|| {
            let show = || screen::show(terminal, &mut App::new(Source::Live(&mut &live_runs)));
            let shown = panic::catch_unwind(AssertUnwindSafe(show));
            if !lock(&live_runs.0).done && interrupt::received().is_none() {
                interrupt::request();
            }
            shown
        });
        let result = work(&live_runs);
        lock(&live_runs.0).done = true;
        viewer.join().flatten().unwrap_or_else(|panic| panic::resume_unwind(panic))?;
        Ok(result)
    })
}
