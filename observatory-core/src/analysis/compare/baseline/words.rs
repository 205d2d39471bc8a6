//! Splits a baseline's line into words and a comment, and puts words back together.

use super::error::{LineError, Result};

/// A word is bare, or a JSON string. A `#` where a word would start begins the comment.
pub(super) fn split(line: &str) -> Result<(Vec<String>, Option<&str>)> {
    let mut words = Vec::new();
    let mut rest = line.trim();
    while !rest.is_empty() && !rest.starts_with('#') {
        let length = if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter();
            words.push(strings.next().and_then(Result::ok).ok_or(LineError::UnclosedQuote)?);
            strings.byte_offset()
        } else {
            let length = rest.find(char::is_whitespace).unwrap_or(rest.len());
            words.push(rest[..length].to_owned());
            length
        };
        rest = rest[length..].trim_start();
    }
    Ok((words, Some(rest).filter(|comment| !comment.is_empty())))
}

pub(super) fn join(words: &[String]) -> String {
    let quote = |word: &String| {
        if word.is_empty() || word.starts_with(['#', '"']) || word.contains(char::is_whitespace) {
            serde_json::Value::from(word.as_str()).to_string()
        } else {
            word.clone()
        }
    };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_word_reads_back() {
        let words = ["use", "", "a b", "#x", "\"", r"\x1b \", "a#b"].map(String::from);
        let line = format!("\t{}  # why ", join(&words));
        assert_eq!(split(&line).unwrap(), (words.to_vec(), Some("# why")));
    }
}
