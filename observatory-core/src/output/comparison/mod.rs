//! A comparison as a document, and as JSON.

mod wording;

use std::collections::BTreeMap;

use observatory_support::document::{Block, Cell, Document, List, Table, Tone};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{
    analysis::compare::{Certainty, Comparison, Sign},
    output::ReportError,
};

pub use self::wording::ChangeLine;

/// The version of the JSON that `diff` and `check` print.
const FORMAT: u32 = 1;
/// A section with more lines than this runs together those that have the same note.
const LONG_SECTION: usize = 8;

/// What `diff` and `check` print with `--format json`.
#[derive(JsonSchema, Serialize)]
pub(super) struct ComparisonJson<'a> {
    format: u32,
    #[serde(flatten)]
    comparison: &'a Comparison,
}

impl Comparison {
    /// The changes that are not stable are folded away, unless `all` is set.
    pub fn document(&self, all: bool) -> Document {
        let mut caveats = Table::labelled();
        self.notes.iter().for_each(|note| caveats.line(Cell::toned("note", Tone::Quiet), note));
        self.blind_spots.iter().for_each(|it| caveats.line(Cell::toned("UNSEEN", Tone::Alarm), it));
        let lines = self.lines(true);
        let (stable, folded) = lines.split_at(self.count(Certainty::Stable));
        let count = folded.len();
        let folded = sections(folded).and([Block::Break].into_iter().filter(|_| count > 0));
        let folded =
            Block::folded(format!("Not stable: {count}"), folded, all, self.hidden("--all"));
        Document::of_parts([
            Block::Lead(self.conclusion()).into(),
            Document::paragraph(&self.title).and([Block::Table(caveats)]),
            self.cve_lists(),
            sections(stable),
            Document::from(folded).and(self.rare_calls().into_iter().map(Block::Paragraph)),
        ])
    }

    fn cve_lists(&self) -> Document {
        let Some(cves) = &self.cves else { return Document::default() };
        let lists = [
            (Sign::Added, Tone::Bad, &cves.within_reach, "came within reach"),
            (Sign::Removed, Tone::Good, &cves.out_of_reach, "went out of reach"),
        ];
        let lists = lists.into_iter().filter(|(_, _, ids, _)| !ids.is_empty()).map(
            |(sign, tone, ids, what)| List {
                symbol: sign.symbol(),
                mark: Cell::toned(sign, tone),
                names: ids.iter().map(ToString::to_string).collect(),
                note: format!("{} {what}", ids.len()),
            },
        );
        match Vec::from_iter(lists) {
            none if none.is_empty() => {
                Document::paragraph("The same open CVEs are within reach of both.")
            }
            lists => Block::Lists("Open CVEs".into(), lists).into(),
        }
    }

    /// Holds every change, whatever its certainty.
    pub fn json(&self) -> Result<String, ReportError> {
        Ok(serde_json::to_string_pretty(&ComparisonJson { format: FORMAT, comparison: self })?
            + "\n")
    }
}

fn sections(lines: &[ChangeLine]) -> Document {
    Document::of_parts(lines.chunk_by(|a, b| a.heading == b.heading).map(lists))
}

/// The lines of a section, in groups that share a sign and a note.
fn groups(section: &[ChangeLine]) -> Vec<Vec<&ChangeLine>> {
    if section.len() <= LONG_SECTION {
        return section.iter().map(|line| vec![line]).collect();
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    section.iter().for_each(|line| alike.entry((line.sign, &line.note)).or_default().push(line));
    let mut groups = Vec::from_iter(alike.into_values());
    groups.sort_by_key(|group| (group[0].sign, group.len() == 1, &group[0].item));
    groups
}

fn lists(section: &[ChangeLine]) -> Document {
    let list = |group: Vec<&ChangeLine>| {
        let ChangeLine { sign, note, .. } = group[0];
        let tone = match sign {
            Sign::Added => Some(Tone::Bad),
            Sign::Removed => Some(Tone::Good),
            Sign::Changed => None,
        };
        let names = group.iter().map(|line| line.item.clone()).collect();
        List { symbol: sign.symbol(), mark: Cell::toned(sign, tone), names, note: note.clone() }
    };
    Block::Lists(section[0].heading.clone(), groups(section).into_iter().map(list).collect()).into()
}
