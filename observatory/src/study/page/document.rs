//! The parts that a report is made of, whichever format it is printed in.

pub const TITLE: &str = "Sandbox study";
pub const NOT_MEASURED: &str = "unmeasured";

/// Every string in it is plain text, and may have come from a guest or an OSV record.
pub struct Section {
    pub title: &'static str,
    pub blocks: Vec<Block>,
}

pub enum Block {
    Paragraph(String),
    /// Sentences in columns. On a narrow page each row becomes a card.
    Prose(Table),
    /// As `Prose`, but so long that a terminal also gets a card for each row.
    Notes(Table),
    /// Short values in columns.
    Figures(Table),
    /// Evidence that is too wide or too long for a terminal, under its title.
    Detail(&'static str, Box<Block>),
    /// Drawn only on the page; a table has the same numbers.
    Charts(Vec<Chart>),
}

pub struct Table {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new<S: ToString>(
        headings: impl IntoIterator<Item = S>,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        let headings = headings.into_iter().map(|heading| heading.to_string()).collect();
        Self { headings, rows: rows.into_iter().collect() }
    }
}

#[derive(Default)]
pub struct Cell {
    pub text: String,
    pub tone: Option<Tone>,
    /// The id by which others link here, and the id that this links to. Both are of our making.
    pub id: Option<String>,
    pub link: Option<String>,
    /// Sentences under the text, where there is room for them.
    pub note: Option<String>,
    /// A page elsewhere, from the catalog or an OSV record.
    pub source: Option<String>,
}

impl Cell {
    pub fn new(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    pub fn toned(text: impl ToString, tone: Tone) -> Self {
        Self { tone: Some(tone), ..Self::new(text) }
    }

    pub fn measured(value: Option<impl ToString>) -> Self {
        value.map_or_else(|| Self::toned(NOT_MEASURED, Tone::Blank), Self::new)
    }
}

/// A colour on the page. The words always say the same.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Tone {
    Good,
    Mixed,
    Bad,
    Neutral,
    Blank,
}

/// Stacked bars on one scale.
pub struct Chart {
    pub title: &'static str,
    pub series: Vec<(String, Tone)>,
    /// A label, and a number for each series; `None` if not measured.
    pub bars: Vec<(String, Option<Vec<u64>>)>,
}
