//! A report for people. It is worded once, as a [`Document`], and then rendered as text, Markdown or HTML.
//!
//! Every string in a document is plain text, and may have come from a sandbox. Each renderer keeps it so.

#[cfg(feature = "html")]
mod html;
mod markdown;
mod table;
mod text;

pub use table::{Align, Cell, Table};
pub use text::wrap;

/// Stands in a cell or a chart for a figure that was not measured.
const NOT_MEASURED: &str = "unmeasured";

/// A report, or a part of one.
#[derive(Clone, Debug, Default)]
pub struct Document {
    /// The heading of a page. A terminal leaves it out.
    title: Option<&'static str>,
    blocks: Vec<Block>,
}

/// One element of a [`Document`].
#[derive(Clone, Debug)]
pub enum Block {
    /// A chapter of a long document.
    Section(Section),
    /// The end of one subject. In a terminal it is a blank line, and other blocks follow each other without.
    Break,
    /// The answer, with which a report opens.
    Lead(String),
    /// The title of the blocks that follow.
    Heading(String),
    /// Sentences. A command stands between backticks.
    Paragraph(String),
    /// A paragraph that belongs to the table beside it, and is indented like that table.
    Remark(String),
    /// Short facts in a row. A line breaks only between two of them.
    Facts(Vec<String>),
    /// One item on each line. They are never wrapped, so that they can be searched and sorted.
    Lines(Vec<String>),
    /// Short values in columns.
    Table(Table),
    /// Sentences in columns. On a narrow page each row becomes a card.
    Prose(Table),
    /// As `Prose`, but so long that a terminal also gets a card for each row.
    Notes(Table),
    /// Names in groups, under a title.
    Lists(String, Vec<List>),
    /// What most readers can skip.
    Detail(Detail),
    /// They are drawn only in HTML, so a table must have the same numbers.
    Charts(Vec<Chart>),
    /// What to run next. It is never wrapped, so that its command can be pasted.
    Next(String),
}

/// A chapter. A page lists them at its top.
#[derive(Clone, Debug)]
pub struct Section {
    /// It also makes the chapter's anchor.
    pub title: &'static str,
    /// A terminal indents them, and puts a blank line between them.
    pub blocks: Vec<Block>,
}

/// Names that share a mark and a note.
#[derive(Clone, Debug)]
pub struct List {
    /// The mark in a terminal, such as `+`.
    pub symbol: char,
    /// The mark elsewhere, such as `added`.
    pub mark: Cell,
    /// They are shown as code.
    pub names: Vec<String>,
    /// It may be empty.
    pub note: String,
}

/// Blocks that a page shows on a click.
#[derive(Clone, Debug)]
pub struct Detail {
    title: String,
    body: Document,
    /// Whether it starts open. A terminal shows it only then.
    is_open: bool,
    /// What a terminal says in place of the body.
    hints: Vec<String>,
}

/// What a colour says. The words beside it always say the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    /// Safe, or complete.
    Good,
    /// Partly safe.
    Mixed,
    /// Exposed, or incomplete.
    Bad,
    /// What the reader must not miss.
    Alarm,
    /// Neither good nor bad.
    Neutral,
    /// Of little weight, or not measured.
    Quiet,
}

/// Stacked bars on one scale.
#[derive(Clone, Debug)]
pub struct Chart {
    /// What the bars count.
    pub title: &'static str,
    /// The name and colour of each part of a bar.
    pub series: Vec<(String, Tone)>,
    /// A label, and a number for each series; `None` if not measured.
    pub bars: Vec<(String, Option<Vec<u64>>)>,
}

impl Block {
    /// A detail that starts closed, and that a terminal leaves out.
    pub fn detail(title: &str, body: Block) -> Self {
        let (title, body) = (title.to_owned(), body.into());
        Self::Detail(Detail { title, body, is_open: false, hints: Vec::new() })
    }

    /// A detail that a terminal shows if it `is_open`, and otherwise replaces with the `hints`.
    pub fn folded(title: String, body: Document, is_open: bool, hints: Vec<String>) -> Self {
        Self::Detail(Detail { title, body, is_open, hints })
    }

    fn is_empty(&self) -> bool {
        match self {
            Self::Table(table) | Self::Prose(table) | Self::Notes(table) => table.is_empty(),
            Self::Detail(detail) => detail.body.is_empty(),
            _ => false,
        }
    }
}

impl Document {
    /// A long report, in chapters.
    pub fn of_sections(title: &'static str, sections: impl IntoIterator<Item = Section>) -> Self {
        Self { title: Some(title), blocks: sections.into_iter().map(Block::Section).collect() }
    }

    /// The parts that are not empty, with a [`Block::Break`] between them.
    pub fn of_parts(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut whole = Self::default();
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            whole.blocks.extend((!whole.is_empty()).then_some(Block::Break));
            whole.blocks.extend(part.blocks);
        }
        whole
    }

    /// A table under its heading, or nothing if the table has no rows.
    pub fn of_table(heading: impl Into<String>, table: Table) -> Self {
        match table.is_empty() {
            true => Self::default(),
            false => Self::from_iter([Block::Heading(heading.into()), Block::Table(table)]),
        }
    }

    /// One paragraph.
    pub fn paragraph(text: impl Into<String>) -> Self {
        Block::Paragraph(text.into()).into()
    }

    /// Adds blocks at its end, with no break before them.
    pub fn and(mut self, blocks: impl IntoIterator<Item = Block>) -> Self {
        self.blocks.extend(blocks.into_iter().filter(|block| !block.is_empty()));
        self
    }

    /// Whether it has nothing to show.
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }
}

impl From<Block> for Document {
    fn from(block: Block) -> Self {
        Self::from_iter([block])
    }
}

impl From<Table> for Document {
    fn from(table: Table) -> Self {
        Block::Table(table).into()
    }
}

impl FromIterator<Block> for Document {
    fn from_iter<T: IntoIterator<Item = Block>>(blocks: T) -> Self {
        Self::default().and(blocks)
    }
}

impl IntoIterator for Document {
    type Item = Block;
    type IntoIter = std::vec::IntoIter<Block>;

    fn into_iter(self) -> Self::IntoIter {
        self.blocks.into_iter()
    }
}
