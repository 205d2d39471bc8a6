//! Numbers and lists inside a sentence, for reasons and errors as well as for reports.

use std::fmt::Display;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// The exact number, in groups of three: `1,234,567`.
pub fn number(n: u64) -> String {
    let digits = n.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 run`, `5 runs`, `2 capabilities`.
pub fn plural(n: impl TryInto<u64>, noun: &str) -> String {
    match (n.try_into().unwrap_or(u64::MAX), noun.strip_suffix("ty")) {
        (1, _) => format!("1 {noun}"),
        (n, Some(stem)) => format!("{} {stem}ties", number(n)),
        (n, None) => format!("{} {noun}s", number(n)),
    }
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The first `most` items, and how many more there are: `read, write and 3 more`.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = join(items.by_ref().take(most), ", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {} more", number(more as u64)),
    }
}

/// `text`, or as much as fits in `width` columns with `…` at its end.
pub fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.to_owned();
    }
    format!("{}…", &text[..fitting(text, width.saturating_sub(1))])
}

/// How many bytes of `text` fit in `width` columns. It is at least one character, so that
/// wrapping always ends.
pub(crate) fn fitting(text: &str, width: usize) -> usize {
    let mut used = 0;
    let mut overflow = text.char_indices().filter(|&(at, c)| {
        used += c.width().unwrap_or(0);
        at > 0 && used > width
    });
    overflow.next().map_or(text.len(), |(at, _)| at)
}
