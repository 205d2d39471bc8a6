//! Numbers, durations and lists inside a sentence, for reasons and errors as well as for reports.

use std::{fmt::Display, time::Duration};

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

/// The items, with `separator` between them.
pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The items as a sentence lists them: `runc, runsc and libkrun`.
pub fn series<T: Display>(items: impl IntoIterator<Item = T>, conjunction: &str) -> String {
    match &Vec::from_iter(items)[..] {
        [others @ .., last] if !others.is_empty() => {
            format!("{} {conjunction} {last}", join(others, ", "))
        }
        few => join(few, ""),
    }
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

/// About three digits, for where space is short: `812`, `18.2k`, `3.40M`.
pub fn compact(n: u64) -> String {
    scaled(n, &["", "k", "M", "G", "T", "P", "E"])
}

/// A call's duration: `310 ns`, `12.5 µs`, `1.20 s`.
pub fn nanos(n: u64) -> String {
    scaled(n, &[" ns", " µs", " ms", " s"])
}

fn scaled(n: u64, units: &[&str]) -> String {
    let (mut value, mut unit) = (n as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{}", units[unit])
}

/// A run's length: `84 ms`, `2.3 s`, `4 min 05 s`, `1 h 02 min`.
pub fn duration(length: impl Into<Duration>) -> String {
    let length = length.into();
    match length.as_secs() {
        0 => format!("{} ms", length.as_millis()),
        1..60 => format!("{:.1} s", length.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {:02} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {:02} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// The candidate closest to a misspelt `word`, if one is close enough to suggest.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let tolerance = (word.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&word, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerance)
        .min()
        .map(|(_, candidate)| candidate)
}

/// Advice for a word that is none of `known`: the near one, or else all of them.
pub fn suggest<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    match nearest(word, known.clone()) {
        Some(near) => format!("try `{near}`"),
        None => format!("choose from {}", Vec::from_iter(known).join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_series_has_one_conjunction() {
        assert_eq!([0, 1, 2, 3].map(|n| series(1..=n, "or")), ["", "1", "1 or 2", "1, 2 or 3"]);
    }

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!([0, 999, 1_000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([999, 9_996, 18_240, 999_600].map(compact), ["999", "10.0k", "18.2k", "1.00M"]);
        assert_eq!([310, 12_500, 7_200_000_000_000].map(nanos), ["310 ns", "12.5 µs", "7200 s"]);
        assert_eq!(duration(Duration::from_secs(3725)), "1 h 02 min");
    }

    #[test]
    fn suggests_only_a_near_word() {
        assert_eq!(nearest("OPNEAT", ["open", "openat"]), Some("openat"));
        assert_eq!(nearest("zebra", ["open", "openat"]), None);
    }
}
