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
mod output;
mod page;
mod pages;
mod pane;
mod picker;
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
pub use diff::diff;
pub use feed::{Feed, Stream, Traced};
#[cfg(feature = "capture")]
pub use live_runs::{LiveRuns, beside};
pub use output::Output;
pub use picker::{Choice, pick};
pub use replay::Replay;
use terminal::Terminal;
pub use terminal::ensure_terminal;

#[cfg(feature = "capture")]
#[deprecated(note = "renamed to `LiveRuns`")]
pub type Wall = LiveRuns;

/// Shows a live feed until the user quits or a signal comes.
pub fn watch(feed: &mut dyn Feed) -> Result<()> {
    screen::show(Terminal::open()?, &mut App::new(Source::Live(feed)))
}

/// Plays recordings until the user quits or a signal comes.
pub fn replay(replay: Replay) -> Result<()> {
    screen::show(Terminal::open()?, &mut App::new(Source::Replay(replay)))
}
