//! The full-screen views: live, replayed, side by side, and a diff. See docs/tui.md.
//!
//! A [`Feed`] or a [`Replay`] keeps one `pane` per run up to date. Each of the `views` turns a pane
//! into `sheet`s, which are plain data; `list` filters and sorts them, and `table` draws them. `keys`
//! turns input into actions, `app` applies those, and `screen` is the loop around it all. Only
//! `steering` acts on a session.

mod app;
mod bars;
mod chrome;
mod diff;
mod feed;
mod host;
mod item;
mod keys;
mod layout;
mod list;
#[cfg(feature = "capture")]
mod live_runs;
mod one_sandbox;
#[cfg_attr(not(feature = "capture"), allow(dead_code, reason = "only a live target has this"))]
mod output;
mod page;
mod pages;
mod pane;
mod rates;
mod replay;
mod screen;
mod sheet;
#[cfg(feature = "capture")]
pub(crate) mod steering;
mod table;
mod terminal;
#[cfg(test)]
mod tests;
mod theme;
mod trace;
mod views;

use anyhow::Result;
use app::{App, Source};
pub(crate) use diff::diff;
pub(crate) use feed::{Feed, Stream, Traced};
#[cfg(feature = "capture")]
pub(crate) use live_runs::{LiveRuns, beside};
pub(crate) use output::Output;
pub(crate) use replay::Replay;
use terminal::Terminal;
#[cfg(feature = "capture")]
pub(crate) use terminal::ensure_terminal;

/// Shows a live feed until the user quits or a signal comes.
#[cfg(feature = "capture")]
pub(crate) fn watch(feed: &mut dyn Feed) -> Result<()> {
    screen::show(Terminal::open()?, &mut App::new(Source::Live(feed)))
}

/// Plays recordings until the user quits or a signal comes.
pub(crate) fn replay(replay: Replay) -> Result<()> {
    screen::show(Terminal::open()?, &mut App::new(Source::Replay(replay)))
}
