//! Lays text out for a terminal: tables and paragraphs, measured in display columns.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use crate::model::phrase::fitting;

/// No report is wider than this.
pub const WIDTH: usize = 100;
const GUTTER: &str = "  ";
/// A text column is not squeezed below this, even if the table is then too wide.
const NARROWEST: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Align {
    /// For words. These columns wrap when the table would be too wide.
    Left,
    /// For numbers, which never wrap.
    Right,
}

/// A table that fits [`WIDTH`] by wrapping its widest text columns. It never drops text.
#[derive(Clone, Debug, Default)]
pub struct Table {
    aligns: Vec<Align>,
    /// The headings come first, and are not printed if all are empty.
    rows: Vec<Vec<String>>,
    indent: usize,
}

impl Table {
    pub fn new<S: ToString>(columns: impl IntoIterator<Item = (S, Align)>) -> Self {
        let (headings, aligns) =
            columns.into_iter().map(|(heading, align)| (heading.to_string(), align)).unzip();
        Self { aligns, rows: vec![headings], indent: 0 }
    }

    /// Labels and their text, without headings.
    pub fn labelled() -> Self {
        Self::new([("", Align::Left), ("", Align::Left)])
    }

    pub fn indented(self, indent: usize) -> Self {
        Self { indent, ..self }
    }

    /// Adds a row. Missing cells are blank.
    pub fn row<S: ToString>(&mut self, cells: impl IntoIterator<Item = S>) {
        let mut row: Vec<String> = cells.into_iter().map(|cell| cell.to_string()).collect();
        row.resize(self.aligns.len(), String::new());
        self.rows.push(row);
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() <= 1
    }

    fn widths(&self) -> Vec<usize> {
        let widest = |column: usize| self.rows.iter().map(|row| row[column].width()).max();
        let mut widths: Vec<_> =
            (0..self.aligns.len()).map(|column| widest(column).unwrap_or(0).min(WIDTH)).collect();
        let margins = self.indent + GUTTER.len() * widths.len().saturating_sub(1);
        while margins + widths.iter().sum::<usize>() > WIDTH {
            let texts = widths.iter_mut().zip(&self.aligns).filter(|(_, a)| **a == Align::Left);
            match texts.map(|(width, _)| width).max() {
                Some(width) if *width > NARROWEST => *width -= 1,
                _ => break,
            }
        }
        widths
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
        let headless = self.rows.first().is_some_and(|row| row.iter().all(String::is_empty));
        for row in &self.rows[usize::from(headless)..] {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &w)| wrap(cell, w)).collect();
            for depth in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let mut line = " ".repeat(self.indent);
                for ((cell, width), align) in cells.iter().zip(&widths).zip(&self.aligns) {
                    let text = cell.get(depth).map_or("", String::as_str);
                    let padding = " ".repeat(width.saturating_sub(text.width()));
                    line.extend(match align {
                        Align::Left => [text, &padding, GUTTER],
                        Align::Right => [&padding, text, GUTTER],
                    });
                }
                writeln!(f, "{}", line.trim_end())?;
            }
        }
        Ok(())
    }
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

/// `label` and then `text`, wrapped to [`WIDTH`] under its own start. It ends with a newline.
pub fn paragraph(label: &str, text: &str) -> String {
    let hang = label.width().min(WIDTH / 2);
    let lines = wrap(text, WIDTH - hang).join(&format!("\n{}", " ".repeat(hang)));
    format!("{label}{lines}\n")
}

/// A [`paragraph`] of items, in which a line breaks inside an item only if that is too long.
pub fn packed<T: ToString>(
    label: &str,
    items: impl IntoIterator<Item = T>,
    separator: &str,
) -> String {
    const NO_BREAK: &str = "\u{a0}";
    let items: Vec<_> =
        items.into_iter().map(|item| item.to_string().replace(' ', NO_BREAK)).collect();
    paragraph(label, &items.join(separator)).replace(NO_BREAK, " ")
}

/// Parts that each end with a newline, with a blank line between those that are not empty.
pub fn sections(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::phrase::shorten;

    #[test]
    fn aligns_by_display_width() {
        let mut table = Table::new([("role", Align::Left), ("calls", Align::Right)]);
        table.row(["日本語", "7"]);
        table.row(["vmm", "1,200"]);
        assert_eq!(table.to_string(), "role    calls\n日本語      7\nvmm     1,200\n");
    }

    #[test]
    fn a_wide_table_wraps_and_loses_nothing() {
        let mut table = Table::new([("a", Align::Left), ("b", Align::Right), ("c", Align::Left)]);
        table.row(["X|".repeat(90), "12345".into(), "語".repeat(90)]);
        let text = table.to_string();
        assert!(text.lines().all(|line| line.width() <= WIDTH), "{text}");
        assert_eq!((text.matches("X|").count(), text.matches('語').count()), (90, 90));
    }

    #[test]
    fn wraps_at_spaces_and_keeps_the_indentation() {
        assert_eq!(wrap("  read write openat", 12), ["  read write", "  openat"]);
        assert_eq!(shorten("observatory", 5), "obse…");
    }
}
