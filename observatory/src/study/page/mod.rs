//! The report as a document: it is worded once, then printed as text, Markdown or HTML.

mod axes;
mod html;
mod plain;
mod summary;

use super::Study;

pub fn text(study: &Study) -> String {
    plain::text(&compose(study))
}

pub fn markdown(study: &Study) -> String {
    plain::markdown(&compose(study))
}

/// One file, with no script and nothing to fetch.
pub fn html(study: &Study) -> String {
    html::page(&compose(study))
}

const TITLE: &str = "Sandbox study";
const NOT_MEASURED: &str = "unmeasured";

fn compose(study: &Study) -> Vec<Section> {
    vec![
        summary::in_short(study),
        summary::matrix(study),
        summary::findings(study),
        summary::scope(study),
        axes::surface(study),
        axes::leakage(study),
        axes::hardening(study),
        axes::advisories(study),
        axes::fuzzing(study),
        summary::orders(study),
        summary::causes(study),
        summary::reasons(study),
    ]
}

/// Every string in it is plain text, and may have come from a guest or an OSV record.
struct Section {
    title: &'static str,
    blocks: Vec<Block>,
}

enum Block {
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

struct Table {
    headings: Vec<String>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    fn new<S: ToString>(
        headings: impl IntoIterator<Item = S>,
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        let headings = headings.into_iter().map(|heading| heading.to_string()).collect();
        Self { headings, rows: rows.into_iter().collect() }
    }
}

#[derive(Default)]
struct Cell {
    text: String,
    tone: Option<Tone>,
    /// The id by which others link here, and the id that this links to. Both are of our making.
    id: Option<String>,
    link: Option<String>,
    /// Sentences under the text, where there is room for them.
    note: Option<String>,
    /// A page elsewhere, from the catalog or an OSV record.
    source: Option<String>,
}

impl Cell {
    fn new(text: impl ToString) -> Self {
        Self { text: text.to_string(), ..Self::default() }
    }

    fn toned(text: impl ToString, tone: Tone) -> Self {
        Self { tone: Some(tone), ..Self::new(text) }
    }

    fn measured(value: Option<impl ToString>) -> Self {
        value.map_or_else(|| Self::toned(NOT_MEASURED, Tone::Blank), Self::new)
    }
}

/// A colour on the page. The words always say the same.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
enum Tone {
    Good,
    Mixed,
    Bad,
    Neutral,
    Blank,
}

/// Stacked bars on one scale.
struct Chart {
    title: &'static str,
    series: Vec<(String, Tone)>,
    /// A label, and a number for each series; `None` if not measured.
    bars: Vec<(String, Option<Vec<u64>>)>,
}
