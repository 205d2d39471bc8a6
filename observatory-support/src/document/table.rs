//! The tables of a document.

use std::fmt::Display;

use crate::document::{NOT_MEASURED, Tone};

/// How a terminal lays a column out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// For words. These columns wrap when the table would be too wide.
    Left,
    /// For words that wrap at this width, so that a long list does not squeeze the other columns.
    LeftWithin(usize),
    /// For numbers, which never wrap.
    Right,
}

/// Rows of cells. It never drops text to fit.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub(super) headings: Vec<String>,
    pub(super) aligns: Vec<Align>,
    pub(super) rows: Vec<Vec<Cell>>,
    /// In a terminal.
    pub(super) indent: usize,
    pub(super) is_self_evident: bool,
}

impl Table {
    /// An empty table with these headings. If all of them are empty, it is a list of labelled lines.
    pub fn new<S: ToString>(columns: impl IntoIterator<Item = (S, Align)>) -> Self {
        let (headings, aligns) =
            columns.into_iter().map(|(heading, align)| (heading.to_string(), align)).unzip();
        Self { headings, aligns, ..Self::default() }
    }

    /// A table of words, with its rows.
    pub fn of<S: ToString>(
        headings: impl IntoIterator<Item = S>,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        let mut table = Self::new(headings.into_iter().map(|heading| (heading, Align::Left)));
        rows.into_iter().for_each(|row| table.row(row));
        table
    }

    /// Labels and their text, without headings.
    pub fn labelled() -> Self {
        Self::new([("", Align::Left), ("", Align::Left)])
    }

    /// Moves it to the right in a terminal.
    pub fn indented(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    /// Its columns explain themselves, so a terminal leaves out the headings.
    pub fn self_evident(self) -> Self {
        Self { is_self_evident: true, ..self }
    }

    /// Adds a row. Missing cells are blank.
    pub fn row(&mut self, cells: impl IntoIterator<Item: Into<Cell>>) {
        let mut row: Vec<Cell> = cells.into_iter().map(Into::into).collect();
        row.resize_with(self.aligns.len(), Cell::default);
        self.rows.push(row);
    }

    /// Adds a row of a [`labelled`](Self::labelled) table.
    pub fn line(&mut self, label: impl Into<Cell>, text: impl Into<Cell>) {
        self.row([label.into(), text.into()]);
    }

    /// Whether it has no rows.
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn has_headings(&self) -> bool {
        self.headings.iter().any(|heading| !heading.is_empty())
    }
}

/// One cell of a [`Table`].
#[derive(Clone, Debug, Default)]
pub struct Cell {
    /// Its words.
    pub text: String,
    /// Further lines under the text.
    pub more: Vec<String>,
    /// Its colour.
    pub tone: Option<Tone>,
    /// The id by which other cells link here. It must be of our own making.
    pub id: Option<String>,
    /// The id of the cell that this one links to.
    pub link: Option<String>,
    /// Sentences under the text, for which a terminal has no room.
    pub note: Option<String>,
    /// The address of a page elsewhere.
    pub source: Option<String>,
}

impl Cell {
    /// Plain words.
    pub fn new(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    /// Words in a colour.
    pub fn toned(text: impl ToString, tone: impl Into<Option<Tone>>) -> Self {
        Self { tone: tone.into(), ..Self::new(text) }
    }

    /// A figure, or a word that says that there is none.
    pub fn measured(value: Option<impl ToString>) -> Self {
        value.map_or_else(|| Self::toned(NOT_MEASURED, Tone::Quiet), Self::new)
    }

    /// Its source, if that is safe to link to.
    pub(super) fn address(&self) -> Option<&str> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~/:?=&#%+".contains(c);
        self.source.as_deref().filter(|it| it.starts_with("https://") && it.chars().all(is_plain))
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = &String> {
        [&self.text].into_iter().chain(&self.more)
    }
}

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::new(text)
    }
}
