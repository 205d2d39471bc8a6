//! Text that covers the view and scrolls: help, the detail of a row, a stream of lines.

use std::fmt::Display;

use observatory_support::document::wrap;
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::{Line, Span},
    widgets::Widget,
};
use unicode_width::UnicodeWidthStr;

use super::{keys::Motion, table, theme};

const MIN_TEXT_WIDTH: usize = 12;

pub(crate) struct Page {
    title: String,
    paragraphs: Vec<Paragraph>,
}

/// Text that wraps, with an optional label hanging to its left.
struct Paragraph {
    label: Option<String>,
    text: String,
    style: Style,
}

impl Page {
    pub(crate) fn new(title: impl Display) -> Self {
        Self { title: title.to_string(), paragraphs: Vec::new() }
    }

    pub(crate) fn of_words(title: &str, words: &str) -> Self {
        let mut page = Self::new(title);
        page.line(words, theme::PLAIN);
        page
    }

    pub(crate) fn line(&mut self, text: impl Display, style: Style) {
        self.paragraphs.push(Paragraph { label: None, text: text.to_string(), style });
    }

    pub(crate) fn heading(&mut self, text: impl Display) {
        if !self.paragraphs.is_empty() {
            self.line("", theme::PLAIN);
        }
        self.line(text, theme::STRONG);
    }

    pub(crate) fn field(&mut self, label: impl Display, text: impl Display) {
        self.styled_field(label, text, theme::PLAIN);
    }

    pub(crate) fn styled_field(&mut self, label: impl Display, text: impl Display, style: Style) {
        let (label, text) = (Some(label.to_string()), text.to_string());
        self.paragraphs.push(Paragraph { label, text, style });
    }

    /// The height of a box of this width that shows all of it.
    pub(crate) fn height(&self, width: u16) -> u16 {
        let lines = self.lines(width.saturating_sub(table::FRAME_WIDTH).into()).len();
        u16::try_from(lines + 2).unwrap_or(u16::MAX)
    }

    fn lines(&self, width: usize) -> Vec<Line<'_>> {
        let labels = self.paragraphs.iter().filter_map(|paragraph| paragraph.label.as_ref());
        let column = labels.map(|label| label.width() + 2).max().unwrap_or(0).min(width / 3);
        let mut lines = Vec::new();
        for Paragraph { label, text, style } in &self.paragraphs {
            let indent = label.as_ref().map_or(0, |label| column.max(label.width() + 1));
            let mut label = label.as_deref().unwrap_or_default();
            for piece in wrap(text, width.saturating_sub(indent).max(MIN_TEXT_WIDTH)) {
                let margin = format!("{:indent$}", std::mem::take(&mut label));
                lines.push(Line::from_iter([
                    Span::styled(margin, theme::ACCENT),
                    Span::styled(piece, *style),
                ]));
            }
        }
        lines
    }
}

/// How far a page is scrolled.
#[derive(Default)]
pub(crate) struct Scroll {
    offset: usize,
    /// A stream keeps its newest line in sight, until the user scrolls away from it.
    stream: bool,
    last: usize,
    height: u16,
}

impl Scroll {
    pub(crate) fn following() -> Self {
        Self { stream: true, ..Self::default() }
    }

    pub(crate) fn is_following(&self) -> bool {
        self.stream && self.offset == self.last
    }

    pub(crate) fn travel(&mut self, motion: Motion) {
        self.offset = motion.apply(self.offset, self.last, self.height);
    }

    pub(crate) fn draw(&mut self, page: &Page, area: Rect, buffer: &mut Buffer) {
        let mut block = table::frame(&page.title);
        let inner = block.inner(area);
        let lines = page.lines(inner.width.into());
        let last = lines.len().saturating_sub(inner.height.into());
        self.offset = if self.is_following() { last } else { self.offset.min(last) };
        (self.last, self.height) = (last, inner.height);
        if self.offset < last {
            let more = format!(" ↓ {} more ", last - self.offset);
            block = block.title_bottom(Line::from(more).right_aligned());
        }
        block.render(area, buffer);
        for (line, row) in lines[self.offset..].iter().zip(inner.rows()) {
            table::put_line(line, row, buffer);
        }
    }
}
