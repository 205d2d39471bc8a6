//! The arguments with which a filter allows a syscall, as baselines store them.

use std::fmt;

use observatory_support::phrase::join;

use crate::model::Text;

/// This is part of the baseline's format.
const BETWEEN_CLAUSES: &str = " and ";

/// Tests that must all hold, at most one for each argument: `arg0 = ? and KVM_RUN`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Condition(Vec<Text>);

impl Condition {
    /// Reads the word of a baseline's line.
    pub(crate) fn parse(word: &str) -> Self {
        word.split(BETWEEN_CLAUSES).collect()
    }

    pub(crate) fn clauses(&self) -> impl Iterator<Item = &Text> {
        self.0.iter()
    }

    pub(crate) fn eq_ignore_ascii_case(&self, other: &Self) -> bool {
        self.to_string().eq_ignore_ascii_case(&other.to_string())
    }

    /// The clauses that are only a constant's name. Every other starts with its argument or a number.
    pub(crate) fn constants(&self) -> impl Iterator<Item = &Text> {
        self.clauses().filter(|clause| clause.starts_with(|c: char| c.is_ascii_uppercase()))
    }
}

impl<T: Into<Text>> FromIterator<T> for Condition {
    fn from_iter<I: IntoIterator<Item = T>>(clauses: I) -> Self {
        Self(clauses.into_iter().map(T::into).collect())
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&join(&self.0, BETWEEN_CLAUSES))
    }
}
