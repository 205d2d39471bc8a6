//! Keeps text from a sandbox as text in Markdown and in spreadsheets.
//!
//! The input has no control characters: [`Text`](crate::model::text::Text) has spelt them out.

use crate::model::phrase::join;

/// Plain words in a paragraph or a table cell. Nothing in them becomes markup, a link or a mention.
pub fn markdown(text: &str) -> String {
    // Forges find mentions, references and links after unescaping, so only a code span stops them.
    let word = |word: &str| {
        let inner = word.trim_end_matches([':', '.', ',', ';']);
        let is_inert = inner.chars().all(|c| c.is_alphanumeric() || "-.,;/()'%+=→·".contains(c));
        if is_inert && !inner.to_lowercase().contains("www.") {
            word.to_owned()
        } else {
            in_code_span(inner) + &word[inner.len()..]
        }
    };
    text.split(' ').map(word).collect::<Vec<_>>().join(" ")
}

/// Leaves outside the span a bracket that the sentence, and not the word, opened or closed.
fn in_code_span(word: &str) -> String {
    match (word.strip_prefix('('), word.strip_suffix(')')) {
        (Some(rest), _) if !rest.contains(')') => format!("({}", markdown_code(rest)),
        (_, Some(rest)) if !rest.contains('(') => format!("{})", markdown_code(rest)),
        _ => markdown_code(word),
    }
}

/// A code span that is safe in a table cell. (Outside a table, `|` shows with a backslash.)
pub fn markdown_code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 || text.is_empty() { " " } else { "" };
    // A backslash before the bar would cancel the bar's own.
    let text = text.replace("\\|", "\\ |").replace('|', "\\|");
    format!("{fence}{padding}{text}{padding}{fence}")
}

/// A table in Markdown. Each cell stays text.
pub fn markdown_table(headings: &[String], rows: &[Vec<String>]) -> String {
    let line =
        |cells: &[String]| format!("| {} |\n", join(cells.iter().map(|it| markdown(it)), " | "));
    let body: String = rows.iter().map(|row| line(row)).collect();
    format!("{}|{}\n{body}", line(headings), "---|".repeat(headings.len()))
}

/// A cell that no spreadsheet takes for a formula. The `csv` crate still has to quote it.
pub fn csv_cell(text: &str) -> String {
    // Where the comma is the decimal mark, a spreadsheet starts a new cell at each semicolon.
    let defuse = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if start.starts_with(['=', '+', '-', '@']) { format!("'{part}") } else { part.to_owned() }
    };
    text.split(';').map(defuse).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        assert_eq!(markdown("ask @all, see <b> now."), "ask `@all`, see `<b>` now.");
        assert_eq!(markdown("(a_b, c_d): e_f."), "(`a_b`, `c_d`): `e_f`.");
        assert_eq!(markdown("http://x [a](b)"), "`http://x` `[a](b)`");
        assert_eq!(markdown_code("a``|b"), r"``` a``\|b ```");
    }

    #[test]
    fn formulas_stay_text() {
        assert_eq!(["=1+1", " @x", "a;-2", "a-b"].map(csv_cell), ["'=1+1", "' @x", "a;'-2", "a-b"]);
    }
}
