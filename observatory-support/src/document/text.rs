//! Renders a document for a terminal, measured in display columns.
//!
//! Colour codes only surround finished pieces of a line. So the words and columns are the same with and
//! without colour, and no code comes from a sandbox.

use anstyle::{AnsiColor, Style};
use unicode_width::UnicodeWidthStr;

use crate::{
    document::{Align, Block, Cell, Document, List, Table, Tone},
    phrase::fitting,
};

/// No report is wider than this.
const WIDTH: usize = 100;
const GUTTER: &str = "  ";
const INDENT: usize = 2;
/// A text column is not squeezed below this, even if the table is then too wide.
const NARROWEST: usize = 12;
/// In a table, a longer name would push the notes of its neighbours far to the right.
const WIDEST_NAME: usize = 44;

const PLAIN: Style = Style::new();
const BOLD: Style = PLAIN.bold();
const COMMAND: Style = AnsiColor::Cyan.on_default();

impl Document {
    /// Plain text, at most 100 columns wide.
    pub fn text(&self) -> String {
        Terminal::render(self, false)
    }

    /// The same text, with ANSI colour codes.
    pub fn coloured_text(&self) -> String {
        Terminal::render(self, true)
    }
}

fn style(tone: Option<Tone>) -> Style {
    match tone {
        None | Some(Tone::Neutral) => PLAIN,
        Some(Tone::Good) => AnsiColor::Green.on_default(),
        Some(Tone::Mixed) => AnsiColor::Yellow.on_default(),
        Some(Tone::Bad) => AnsiColor::Red.on_default(),
        Some(Tone::Alarm) => AnsiColor::Red.on_default().bold(),
        Some(Tone::Quiet) => PLAIN.dimmed(),
    }
}

struct Terminal {
    text: String,
    has_colour: bool,
    /// A blank line is written only once a line follows it.
    owes_blank_line: bool,
}

impl Terminal {
    fn render(document: &Document, has_colour: bool) -> String {
        let mut terminal = Self { text: String::new(), has_colour, owes_blank_line: false };
        document.blocks.iter().for_each(|block| terminal.block(block, 0));
        terminal.text
    }

    fn block(&mut self, block: &Block, indent: usize) {
        match block {
            _ if block.is_empty() => {}
            Block::Section(section) => {
                self.owes_blank_line = true;
                self.paragraph(0, &section.title.to_uppercase(), BOLD);
                for block in &section.blocks {
                    self.owes_blank_line = true;
                    self.block(block, INDENT);
                }
            }
            Block::Break => self.owes_blank_line = true,
            Block::Lead(text) | Block::Heading(text) => self.paragraph(indent, text, BOLD),
            Block::Paragraph(text) => self.paragraph(indent, text, PLAIN),
            Block::Remark(text) => self.paragraph(indent + INDENT, text, PLAIN),
            Block::Facts(facts) => self.packed(&" ".repeat(indent), facts, " · ", PLAIN),
            Block::Table(table) | Block::Prose(table) => self.table(table, indent),
            Block::Lines(lines) => {
                lines.iter().for_each(|it| self.line(&(" ".repeat(indent + 2) + it)))
            }
            Block::Notes(table) => self.cards(table, indent),
            Block::Lists(title, lists) => {
                self.paragraph(indent, title, BOLD);
                self.lists(lists, indent + INDENT);
            }
            Block::Detail(detail) if detail.is_open => {
                detail.body.blocks.iter().for_each(|block| self.block(block, indent));
            }
            Block::Detail(detail) => {
                detail.hints.iter().for_each(|it| self.paragraph(indent, it, PLAIN))
            }
            Block::Charts(_) => {}
            Block::Next(advice) => {
                let parts = advice.split('`').zip([PLAIN, COMMAND].into_iter().cycle());
                let parts = Vec::from_iter(parts.map(|(part, style)| self.styled(part, style)));
                self.line(&format!("{} {}.", self.styled("Next:", BOLD), parts.join("`")));
            }
        }
    }

    fn line(&mut self, line: &str) {
        if std::mem::take(&mut self.owes_blank_line) && !self.text.is_empty() {
            self.text.push('\n');
        }
        self.text.extend([line.trim_end(), "\n"]);
    }

    fn styled(&self, text: &str, style: Style) -> String {
        if self.has_colour && !text.is_empty() {
            format!("{style}{text}{style:#}")
        } else {
            text.into()
        }
    }

    fn paragraph(&mut self, indent: usize, text: &str, style: Style) {
        for line in wrap(text, WIDTH - indent) {
            self.line(&format!("{:indent$}{}", "", self.styled(&line, style)));
        }
    }

    /// `label` and then the items, wrapped under the first. A line breaks inside an item only if that is
    /// too long for one.
    fn packed(&mut self, label: &str, items: &[String], separator: &str, style: Style) {
        const NO_BREAK: &str = "\u{a0}";
        let items = Vec::from_iter(items.iter().map(|item| item.replace(' ', NO_BREAK)));
        let hang = label.width();
        for (number, line) in wrap(&items.join(separator), WIDTH - hang).iter().enumerate() {
            let label = if number == 0 { label } else { "" };
            self.line(
                &self.styled(&format!("{label:hang$}{}", line.replace(NO_BREAK, " ")), style),
            );
        }
    }

    /// Single names stand in a table beside their notes, and longer lists are packed.
    fn lists(&mut self, lists: &[List], indent: usize) {
        let is_short = |list: &List| matches!(&list.names[..], [name] if name.len() <= WIDEST_NAME);
        for alike in lists.chunk_by(|a, b| is_short(a) && is_short(b)) {
            let List { symbol, mark, names, note } = &alike[0];
            if is_short(&alike[0]) {
                let mut table = Table::labelled();
                for List { symbol, mark, names, note } in alike {
                    table.line(Cell::toned(format!("{symbol} {}", names[0]), mark.tone), note);
                }
                self.table(&table, indent);
                continue;
            }
            let mut names = names.clone();
            if let Some(first) = names.first_mut().filter(|_| !note.is_empty()) {
                first.insert_str(0, &format!("{note}: "));
            }
            self.packed(&format!("{:indent$}{symbol} ", ""), &names, ", ", style(mark.tone));
        }
    }

    fn cards(&mut self, table: &Table, indent: usize) {
        for row in &table.rows {
            let mut fields = Table::labelled();
            for (heading, cell) in table.headings.iter().zip(row).skip(1) {
                fields.line(heading, cell.clone());
            }
            self.paragraph(indent, row.first().map_or("", |cell| &cell.text), BOLD);
            self.table(&fields, indent + INDENT);
            self.owes_blank_line = true;
        }
    }

    fn table(&mut self, table: &Table, indent: usize) {
        let headings = Vec::from_iter(table.headings.iter().map(Cell::new));
        let headings = Some(&headings).filter(|_| table.has_headings() && !table.is_self_evident);
        let (rows, indent) =
            (Vec::from_iter(headings.into_iter().chain(&table.rows)), indent + table.indent);
        let widths = widths(&rows, &table.aligns, indent);
        for row in rows {
            let wrapped = |(cell, &width): (&Cell, _)| {
                Vec::from_iter(cell.lines().flat_map(|line| wrap(line, width)))
            };
            let lines = Vec::from_iter(row.iter().zip(&widths).map(wrapped));
            for depth in 0..lines.iter().map(Vec::len).max().unwrap_or(0) {
                let mut line = " ".repeat(indent);
                for (column, cell) in row.iter().enumerate() {
                    let text = lines[column].get(depth).map_or("", String::as_str);
                    let padding = " ".repeat(widths[column].saturating_sub(text.width()));
                    let text = self.styled(text, style(cell.tone));
                    line.extend(match table.aligns[column] {
                        Align::Right => [&padding, &text, GUTTER],
                        _ => [&text, &padding, GUTTER],
                    });
                }
                self.line(&line);
            }
        }
    }
}

/// Narrows the widest columns of words until the table fits.
fn widths(rows: &[&Vec<Cell>], aligns: &[Align], indent: usize) -> Vec<usize> {
    let widest = |(column, align): (usize, &Align)| {
        let lines = rows.iter().flat_map(|row| row[column].lines());
        let limit = if let Align::LeftWithin(limit) = *align { limit } else { WIDTH };
        lines.map(|line| line.width()).max().unwrap_or(0).min(limit)
    };
    let mut widths = Vec::from_iter(aligns.iter().enumerate().map(widest));
    let margins = indent + GUTTER.len() * widths.len().saturating_sub(1);
    while margins + widths.iter().sum::<usize>() > WIDTH {
        let texts = widths.iter_mut().zip(aligns).filter(|(_, align)| **align != Align::Right);
        match texts.map(|(width, _)| width).max() {
            Some(width) if *width > NARROWEST => *width -= 1,
            _ => break,
        }
    }
    widths
}

/// Breaks text into lines of at most `width` columns: after a space, `|` or `/` where it can.
/// Every line keeps the text's own indentation.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    if text.width() <= width {
        return vec![text.to_owned()];
    }
    let mut rest = text.trim_start_matches(' ');
    let indent = " ".repeat((text.len() - rest.len()).min(width / 2));
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let fits = fitting(rest, width - indent.len());
        let end = match &rest[fits..] {
            after if after.is_empty() || after.starts_with(' ') => fits,
            _ => {
                let head = &rest[..fits];
                head.rfind(' ').or_else(|| head.rfind(['|', '/', ','])).map_or(fits, |at| at + 1)
            }
        };
        lines.push(format!("{indent}{}", rest[..end].trim_end()));
        rest = rest[end..].trim_start_matches(' ');
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::phrase::shorten;

    #[test]
    fn aligns_by_display_width() {
        let mut table = Table::new([("role", Align::Left), ("calls", Align::Right)]);
        table.row(["日本語", "7"]);
        table.row(["vmm", "1,200"]);
        assert_eq!(Document::from(table).text(), "role    calls\n日本語      7\nvmm     1,200\n");
    }

    #[test]
    fn a_wide_table_wraps_and_loses_nothing() {
        let mut table = Table::new([("a", Align::Left), ("b", Align::Right), ("c", Align::Left)]);
        table.row(["X|".repeat(90), "12345".into(), "語".repeat(90)]);
        let text = Document::from(table).text();
        assert!(text.lines().all(|line| line.width() <= WIDTH), "{text}");
        assert_eq!((text.matches("X|").count(), text.matches('語').count()), (90, 90));
    }

    #[test]
    fn colour_follows_the_tone_and_not_the_words() {
        let mut table = Table::labelled();
        table.line(Cell::toned("any words", Tone::Alarm), "FAILED");
        let next = Block::Next("`go` on".into());
        let document = Document::of_table("A title", table).and([Block::Break, next]);
        assert_eq!(document.text(), "A title\nany words  FAILED\n\nNext: `go` on.\n");
        assert_eq!(
            document.coloured_text(),
            "\x1b[1mA title\x1b[0m\n\x1b[1m\x1b[31many words\x1b[0m  FAILED\n\n\
             \x1b[1mNext:\x1b[0m `\x1b[36mgo\x1b[0m` on.\n"
        );
    }

    #[test]
    fn wraps_at_spaces_and_keeps_the_indentation() {
        assert_eq!(wrap("  read write openat", 12), ["  read write", "  openat"]);
        assert_eq!(shorten("observatory", 5), "obse…");
    }
}
