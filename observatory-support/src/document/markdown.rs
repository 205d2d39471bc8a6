//! Renders a document as Markdown, in which nothing from a sandbox becomes markup, a link or a mention.
//!
//! The input has no control characters: [`Text`](crate::model::text::Text) has spelt them out.

use crate::{
    document::{Block, Cell, Document, List, Table},
    phrase::join,
};

impl Document {
    /// Markdown, as GitHub and GitLab read it.
    pub fn markdown(&self) -> String {
        let title = self.title.map(|title| format!("# {title}\n"));
        join(title.into_iter().chain(self.blocks.iter().filter_map(block)), "\n")
    }
}

fn block(it: &Block) -> Option<String> {
    Some(match it {
        _ if it.is_empty() => return None,
        Block::Break | Block::Charts(_) => return None,
        Block::Section(section) => {
            format!(
                "## {}\n\n{}",
                section.title,
                join(section.blocks.iter().filter_map(block), "\n")
            )
        }
        Block::Lead(text) | Block::Heading(text) => format!("### {}\n", words(text)),
        Block::Paragraph(text) | Block::Remark(text) => words(text.trim_start()) + "\n",
        Block::Facts(facts) => words(&facts.join(" · ")) + "\n",
        Block::Lines(lines) => lines.iter().map(|it| format!("- {}\n", words(it))).collect(),
        Block::Next(advice) => format!("Next: {}.\n", words(advice)),
        Block::Table(rows) | Block::Prose(rows) | Block::Notes(rows) => table(rows),
        Block::Lists(title, lists) => {
            let line = |List { mark, names, note, .. }: &List| {
                row([words(&mark.text), join(names.iter().map(|it| code(it)), ", "), words(note)])
            };
            let lines: String = lists.iter().map(line).collect();
            format!("{}|---|---|---|\n{lines}", row([String::new(), words(title), String::new()]))
        }
        Block::Detail(detail) => {
            let open = if detail.is_open { " open" } else { "" };
            let (title, body) = (words(&detail.title), detail.body.markdown());
            format!("<details{open}><summary>{title}</summary>\n\n{body}\n</details>\n")
        }
    })
}

/// Markdown has no table without headings, so that becomes a list.
fn table(table: &Table) -> String {
    let cell = |cell: &Cell| {
        let first = match cell.address() {
            Some(address) => format!("[{}]({address})", words(&cell.text)),
            None => words(&cell.text),
        };
        let lines =
            join([first].into_iter().chain(cell.more.iter().map(|line| words(line))), "<br>");
        join([lines].into_iter().chain(cell.note.as_deref().map(words)), ". ")
    };
    if !table.has_headings() {
        let item = |cells: &Vec<Cell>| {
            format!("- {}\n", join(cells.iter().filter(|it| !it.text.is_empty()).map(cell), ": "))
        };
        return table.rows.iter().map(item).collect();
    }
    let rows: String = table.rows.iter().map(|cells| row(cells.iter().map(cell))).collect();
    let headings = row(table.headings.iter().map(|heading| words(heading)));
    format!("{headings}|{}\n{rows}", "---|".repeat(table.headings.len()))
}

fn row(cells: impl IntoIterator<Item = String>) -> String {
    // A backslash before the bar would cancel the bar's own.
    let padded = |cell: String| match cell.replace("\\|", "\\ |").replace('|', "\\|") {
        cell if cell.is_empty() => " ".to_owned(),
        cell => format!(" {cell} "),
    };
    format!("|{}|\n", join(cells.into_iter().map(padded), "|"))
}

/// Forges find mentions, references and links after unescaping, so only a code span stops them.
fn words(mut text: &str) -> String {
    let mut escaped = Vec::new();
    loop {
        let (word, rest) = text.split_at(word_length(text));
        let inner = word.trim_end_matches([':', '.', ',', ';']);
        let is_inert = |c: char| c.is_alphanumeric() || "-.,;/()'\"“”%+=→·≥×…?".contains(c);
        escaped.push(match inner.chars().all(is_inert) && !inner.to_lowercase().contains("www.") {
            true => word.to_owned(),
            false => in_code_span(inner) + &word[inner.len()..],
        });
        match rest.strip_prefix(' ') {
            Some(rest) => text = rest,
            None => return escaped.join(" "),
        }
    }
}

/// A word ends at a space, but not at one inside backticks or among the arguments of a call.
fn word_length(text: &str) -> usize {
    let next_space = |from: usize| text[from..].find(' ').map_or(text.len(), |at| from + at);
    let first = &text[..next_space(0)];
    let opens_call = |at: &usize| first[..*at].ends_with(|c: char| c.is_alphanumeric());
    let opener = match first.trim_start_matches('(').starts_with('`') {
        true => first.find('`').map(|at| (at, '`')),
        false => first.rfind('(').filter(opens_call).map(|at| (at, ')')),
    };
    let closed = opener.and_then(|(at, closer)| Some(at + 1 + text[at + 1..].find(closer)?));
    closed.map_or(first.len(), next_space)
}

/// Leaves outside the span a bracket that the sentence, and not the word, opened or closed.
fn in_code_span(word: &str) -> String {
    let depth = word.matches('(').count().cmp(&word.matches(')').count());
    match (word.strip_prefix('('), word.strip_suffix(')')) {
        (Some(rest), _) if depth.is_gt() => format!("({}", in_code_span_alone(rest)),
        (_, Some(rest)) if depth.is_lt() => format!("{})", in_code_span_alone(rest)),
        _ => in_code_span_alone(word),
    }
}

/// A command has its backticks already.
fn in_code_span_alone(word: &str) -> String {
    code(word.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')).unwrap_or(word))
}

fn code(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let padding = if longest_run > 0 || text.is_empty() { " " } else { "" };
    format!("{fence}{padding}{text}{padding}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markup_stays_text() {
        assert_eq!(words("ask @all, see <b> now."), "ask `@all`, see `<b>` now.");
        assert_eq!(words("(a_b, c_d): e_f."), "(`a_b`, `c_d`): `e_f`.");
        assert_eq!(words("http://x [a](b)"), "`http://x` `[a](b)`");
        assert_eq!(words("`a`@all `b"), "`` `a`@all `` `` `b ``");
        assert_eq!(row([code("a``|b"), code(r"\|")]), "| ``` a``\\|b ``` | `\\ \\|` |\n");
    }

    #[test]
    fn a_call_or_a_command_is_one_code_span() {
        assert_eq!(
            words(
                "refuse socket(AF_INET, SOCK_STREAM), then add `install x /bin/false` (see `a b`)."
            ),
            "refuse `socket(AF_INET, SOCK_STREAM)`, then add `install x /bin/false` (see `a b`)."
        );
    }
}
