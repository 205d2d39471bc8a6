//! Styles by meaning.
//!
//! Text and background stay the terminal's own, and accents come from its palette, without yellow
//! (faint on white) or blue (faint on black). No meaning rests on colour alone.

use ratatui::{
    buffer::Buffer,
    style::{Color, Modifier, Style},
};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const STRONG: Style = PLAIN.add_modifier(Modifier::BOLD);
pub(crate) const QUIET: Style = PLAIN.add_modifier(Modifier::DIM);
pub(crate) const SELECTED: Style = PLAIN.add_modifier(Modifier::REVERSED);
pub(crate) const ACCENT: Style = PLAIN.fg(Color::Cyan);
pub(crate) const GOOD: Style = PLAIN.fg(Color::Green);
pub(crate) const BAD: Style = PLAIN.fg(Color::Red);
pub(crate) const ALARM: Style = STRONG.fg(Color::Red);
pub(crate) const NEW: Style = STRONG.fg(Color::Magenta);

/// Whether the user has asked for no colour, as <https://no-color.org> describes.
pub(crate) fn colour_is_unwanted() -> bool {
    std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
}

pub(crate) fn strip_colour(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        cell.fg = Color::Reset;
    }
}
