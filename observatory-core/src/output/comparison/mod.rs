//! A comparison as text, as Markdown for a pull request, and as JSON.

mod wording;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::wording::{Line, Section};
use crate::{
    analysis::compare::Comparison,
    output::report::{
        ReportError, Table,
        escape::{markdown, markdown_code},
        format::join,
        packed, paragraph, sections,
    },
};

/// The version of the JSON that `diff` and `check` print.
const FORMAT: u32 = 1;
/// A section with more lines than this runs together those that have the same note.
const LONG_SECTION: usize = 8;
/// A longer item would push the notes of its neighbours far to the right.
const WIDEST_IN_TABLE: usize = 44;

impl Comparison {
    /// With `all`, the changes that are not stable are listed too.
    pub fn text(&self, all: bool) -> String {
        let mut caveats = Table::labelled();
        self.notes.iter().for_each(|note| caveats.row(["note", note]));
        self.blind_spots.iter().for_each(|spot| caveats.row(["UNSEEN", spot]));
        let mut parts = vec![
            paragraph("", &self.conclusion()),
            paragraph("", &self.title) + &caveats.to_string(),
        ];
        parts.extend(self.sections(all).iter().map(text_section));
        parts.push(self.footer(all).iter().map(|line| paragraph("", line)).collect());
        sections(parts)
    }

    /// The changes that are not stable are in a block that opens on a click, or is open with `all`.
    pub fn markdown(&self, all: bool) -> String {
        let bullets = |label: &str, lines: &[String]| -> String {
            lines
                .iter()
                .map(|line| format!("- {label}{}\n", markdown_sentence(line.trim())))
                .collect()
        };
        let mut stable = self.sections(true);
        let folded = stable.split_off(self.sections(false).len());
        let mut parts = vec![
            format!("### {}\n\nCompared: {}\n", self.conclusion(), markdown(&self.title)),
            bullets("Note: ", &self.notes) + &bullets("**Unseen**, ", &self.blind_spots),
        ];
        parts.extend(stable.iter().map(markdown_section));
        if let count @ 1.. = folded.iter().map(|section| section.lines.len()).sum::<usize>() {
            let open = if all { " open" } else { "" };
            parts.push(format!("<details{open}><summary>Not stable: {count}</summary>\n"));
            parts.extend(folded.iter().map(markdown_section));
            parts.push("</details>\n".to_owned());
        }
        parts.push(bullets("", &self.footer(true)));
        sections(parts)
    }

    /// [`to_json`](Self::to_json), with the error type of the first release.
    pub fn json(&self) -> anyhow::Result<String> {
        Ok(self.to_json()?)
    }

    /// Holds every change, whatever its certainty.
    pub fn to_json(&self) -> Result<String, ReportError> {
        #[derive(Serialize)]
        struct Document<'a> {
            format: u32,
            #[serde(flatten)]
            comparison: &'a Comparison,
        }
        Ok(serde_json::to_string_pretty(&Document { format: FORMAT, comparison: self })? + "\n")
    }
}

/// The lines of a section, in groups that share a sign and a note.
fn groups(section: &Section) -> Vec<Vec<&Line>> {
    if section.lines.len() <= LONG_SECTION {
        return section.lines.iter().map(|line| vec![line]).collect();
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    section
        .lines
        .iter()
        .for_each(|line| alike.entry((line.sign, &line.note)).or_default().push(line));
    let mut groups = Vec::from_iter(alike.into_values());
    groups.sort_by_key(|group| (group[0].sign, group.len() == 1, &group[0].item));
    groups
}

fn text_section(section: &Section) -> String {
    let is_tabular = |group: &[&Line]| group.len() == 1 && group[0].item.len() <= WIDEST_IN_TABLE;
    let mut text = paragraph("", &section.heading);
    for alike in groups(section).chunk_by(|a, b| is_tabular(a) && is_tabular(b)) {
        if is_tabular(&alike[0]) {
            let mut table = Table::labelled().indented(2);
            for line in alike.iter().flatten() {
                table.row([&format!("{} {}", line.sign.symbol(), line.item), &line.note]);
            }
            text += &table.to_string();
            continue;
        }
        let Line { sign, note, .. } = alike[0][0];
        let mut items: Vec<_> = alike[0].iter().map(|line| line.item.clone()).collect();
        if !note.is_empty() {
            items[0].insert_str(0, &format!("{note}: "));
        }
        text += &packed(&format!("  {} ", sign.symbol()), items, ", ");
    }
    text
}

/// A sentence may end with a command in backticks, which becomes one code span.
fn markdown_sentence(text: &str) -> String {
    match text.strip_suffix('`').and_then(|text| text.rsplit_once(" `")) {
        Some((words, command)) => format!("{} {}", markdown(words), markdown_code(command)),
        None => markdown(text),
    }
}

fn markdown_section(section: &Section) -> String {
    let mut text = format!("| | {} | |\n|---|---|---|\n", markdown(&section.heading));
    for group in groups(section) {
        let items = join(group.iter().map(|line| markdown_code(&line.item)), ", ");
        text += &format!("| {} | {items} | {} |\n", group[0].sign, markdown(&group[0].note));
    }
    text
}
