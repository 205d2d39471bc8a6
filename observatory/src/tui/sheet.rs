//! A table as data: what a view has to say, before any filter, order or width is applied.

use std::{cmp::Reverse, fmt::Display};

use ratatui::{style::Style, text::Line};

use super::theme;

/// A table whose entries are each about an `S`.
pub(crate) struct Sheet<S> {
    pub title: String,
    pub columns: Vec<Column>,
    pub entries: Vec<SheetRow<S>>,
    /// Said in place of entries when there are none.
    pub when_empty: String,
    /// Said under the entries.
    pub notes: Vec<Line<'static>>,
}

impl<S> Sheet<S> {
    pub(crate) fn new(
        title: impl Into<String>,
        columns: &[Column],
        entries: impl IntoIterator<Item = SheetRow<S>>,
    ) -> Self {
        Self {
            title: title.into(),
            columns: columns.to_vec(),
            entries: entries.into_iter().collect(),
            when_empty: "nothing yet".into(),
            notes: Vec::new(),
        }
    }

    pub(crate) fn when_empty(self, text: impl Into<String>) -> Self {
        Self { when_empty: text.into(), ..self }
    }

    pub(crate) fn with_notes(self, notes: impl IntoIterator<Item = Line<'static>>) -> Self {
        Self { notes: notes.into_iter().collect(), ..self }
    }

    /// A column with nothing in it is neither drawn nor offered for sorting.
    pub(crate) fn has_content(&self, column: usize) -> bool {
        self.entries.iter().any(|entry| !entry.cells[column].text.is_empty())
    }

    /// Numbers go largest first and words by the alphabet; ties keep their order.
    pub(crate) fn sort_by_column(&mut self, column: usize) {
        self.entries.sort_by(|a, b| a.cells[column].rank().cmp(&b.cells[column].rank()));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    /// Short words that are never cut.
    Word,
    /// Text that may be cut to fit.
    Prose,
    Number,
    /// Cut from the left, where the oldest part is, and not sorted on.
    Graph,
}

#[derive(Clone, Copy)]
pub(crate) struct Column {
    pub title: &'static str,
    pub content: Content,
    /// When width is short, the column with the highest number goes first. 0 always stays.
    pub spare: u8,
}

impl Column {
    pub(crate) const fn word(title: &'static str) -> Self {
        Self { title, content: Content::Word, spare: 0 }
    }

    pub(crate) const fn prose(title: &'static str) -> Self {
        Self { title, content: Content::Prose, spare: 0 }
    }

    pub(crate) const fn number(title: &'static str) -> Self {
        Self { title, content: Content::Number, spare: 0 }
    }

    pub(crate) const fn graph(title: &'static str) -> Self {
        Self { title, content: Content::Graph, spare: 0 }
    }

    pub(crate) const fn spare(self, spare: u8) -> Self {
        Self { spare, ..self }
    }
}

/// One line, with a cell for each column.
pub(crate) struct SheetRow<S> {
    pub subject: S,
    pub cells: Vec<Cell>,
}

impl<S> SheetRow<S> {
    pub(crate) fn new(subject: S, cells: impl IntoIterator<Item = Cell>) -> Self {
        Self { subject, cells: cells.into_iter().collect() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Cell {
    pub text: String,
    pub style: Style,
    /// What it sorts by, if not by its text.
    pub value: Option<u64>,
}

impl Cell {
    pub(crate) fn new(text: impl Display, style: Style) -> Self {
        Self { text: text.to_string(), style, value: None }
    }

    pub(crate) fn plain(text: impl Display) -> Self {
        Self::new(text, theme::PLAIN)
    }

    pub(crate) fn quiet(text: impl Display) -> Self {
        Self::new(text, theme::QUIET)
    }

    pub(crate) fn maybe(text: Option<impl Display>, style: Style) -> Self {
        text.map(|text| Self::new(text, style)).unwrap_or_default()
    }

    pub(crate) fn valued(self, value: u64) -> Self {
        Self { value: Some(value), ..self }
    }

    fn rank(&self) -> impl Ord {
        (self.text.is_empty(), Reverse(self.value), self.text.as_str())
    }
}
