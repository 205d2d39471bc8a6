//! Matches names against what a user typed.

use crate::model::Text;

/// A word in any letter case, in which `*` stands for any text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern(pub Text);

impl From<&str> for Pattern {
    fn from(pattern: &str) -> Self {
        Self(pattern.into())
    }
}

impl Pattern {
    /// Whether the whole text matches.
    pub fn matches(&self, text: &str) -> bool {
        if !self.0.contains('*') {
            return self.0.eq_ignore_ascii_case(text);
        }
        let (pattern, text) = (self.0.to_ascii_lowercase(), text.to_ascii_lowercase());
        let mut pieces = pattern.split('*');
        let (first, last) = (pieces.next().unwrap_or(""), pieces.next_back().unwrap_or(""));
        let middle = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        middle
            .and_then(|middle| {
                pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))
            })
            .is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_star_stands_for_any_text() {
        let matches = |pattern: &str, text| Pattern::from(pattern).matches(text);
        assert!(matches("kvm_*", "KVM_RUN") && matches("*", "") && matches("a*c*e", "abcde"));
        assert!(!matches("open", "openat") && !matches("ab*ba", "aba") && !matches("a*x*e", "abe"));
    }
}
