//! The loop that every screen runs in. It draws only when the data or a key changed something.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use observatory_core::footprint::Latency;
use ratatui::{buffer::Buffer, text::Line, widgets::Widget};

use super::{
    keys::{self, Action},
    terminal::Terminal,
    theme,
};

/// How often a screen is asked for news while no key is pressed.
const POLL: Duration = Duration::from_millis(50);
const MIN_WIDTH: u16 = 40;
const MIN_HEIGHT: u16 = 10;

pub(crate) trait Screen {
    /// Takes in what happened during `passed`, and says whether there is anything new to draw.
    fn refresh(&mut self, _passed: Duration) -> Result<bool> {
        Ok(false)
    }

    /// Whether letters are text for a filter.
    fn is_typing(&self) -> bool;

    fn act(&mut self, action: Action) -> ControlFlow<()>;

    /// The buffer is at least [`MIN_WIDTH`] by [`MIN_HEIGHT`].
    fn draw(&mut self, buffer: &mut Buffer);

    /// The one thing to say in a window too small for anything else.
    fn headline(&self) -> Line<'static> {
        Line::default()
    }
}

/// Draws into a buffer of any size.
pub(crate) fn paint(screen: &mut impl Screen, buffer: &mut Buffer) {
    if buffer.area.width >= MIN_WIDTH && buffer.area.height >= MIN_HEIGHT {
        return screen.draw(buffer);
    }
    let needs = format!("needs {MIN_WIDTH}x{MIN_HEIGHT}");
    let lines = [screen.headline(), "window too small".into(), needs.into(), "q quits".into()];
    ratatui::text::Text::from_iter(lines).render(buffer.area, buffer);
}

/// Shows a screen until it is done or the user, a signal or a hang-up ends it.
pub(crate) fn show(mut terminal: Terminal, screen: &mut impl Screen) -> Result<()> {
    let mut times = FrameTimes::default();
    let result = interact(&mut terminal, screen, &mut times);
    // Drawing fails on a terminal that has hung up, and that is an ordinary way to leave.
    let result = if terminal.is_wanted() { result } else { Ok(()) };
    drop(terminal);
    times.log();
    result
}

fn interact(
    terminal: &mut Terminal,
    screen: &mut impl Screen,
    times: &mut FrameTimes,
) -> Result<()> {
    let colourless = theme::colour_is_unwanted();
    let (mut stale, mut refreshed) = (true, Instant::now());
    while terminal.is_wanted() {
        let start = Instant::now();
        stale |= screen.refresh(start - std::mem::replace(&mut refreshed, start))?;
        if std::mem::take(&mut stale) {
            let draw = |buffer: &mut Buffer| {
                paint(screen, buffer);
                if colourless {
                    theme::strip_colour(buffer);
                }
            };
            terminal.draw(draw).context("cannot draw on the terminal")?;
            times.record(start.elapsed());
        }
        for event in terminal.events(POLL) {
            let Some(action) = keys::action(&event, screen.is_typing()) else { continue };
            stale = true;
            match action {
                Action::Quit => return Ok(()),
                Action::Redraw => terminal.forget_screen(),
                _ if screen.act(action).is_break() => return Ok(()),
                _ => {}
            }
        }
    }
    Ok(())
}

/// A frame's time runs from asking for news to the last byte written to the terminal.
#[derive(Default)]
struct FrameTimes {
    frames: u64,
    times: Latency,
}

impl FrameTimes {
    fn record(&mut self, time: Duration) {
        self.frames += 1;
        // Whole microseconds keep the histogram small however long the screen stays open.
        let micros = u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        self.times.record(micros.saturating_mul(1000), 1);
    }

    fn log(&self) {
        if let Some(nanos) = self.times.p50_p99_max() {
            let [median, p99, worst] = nanos.map(|nanos| nanos / 1000);
            let frames = self.frames;
            log::info!("drew {frames} frames: median {median} us, p99 {p99} us, worst {worst} us");
        }
    }
}
