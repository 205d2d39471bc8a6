//! Why a baseline cannot be read or written.

use observatory_support::files::FileError;

use crate::{analysis::exposure::UnknownInterface, files, model::Text};

/// Why a baseline cannot be read or written. `origin` is what the file is called.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant has its message")]
pub enum BaselineError {
    #[error("there is no baseline to read (`check --update` makes one)")]
    Open(#[source] FileError),
    #[error(
        "{origin} is larger than the limit of {limit_mib} MiB for a text baseline; check that it is one"
    )]
    TooLarge { origin: Text, limit_mib: u64 },
    #[error("{origin}, line {number}: {problem}")]
    Line { origin: Text, number: usize, problem: LineError },
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Recording(#[from] files::Error),
    #[error(
        "{0} is a recording, and --update writes text; name another file, or add runs to it with `merge`"
    )]
    NotText(Text),
    #[error(
        "the recording is incomplete, so no baseline was written: {0}; record again, or leave that part \
         out with --phase, --role, --surface or --kind"
    )]
    Incomplete(Text),
}

/// What is wrong with one line of a text baseline.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant has its message")]
pub enum LineError {
    #[error("`{word}` is not {what}; {fix}")]
    UnknownWord { word: String, what: String, fix: String },
    #[error("write this line as `{keyword} {form}`, and quote a word that has a space")]
    Form { keyword: String, form: &'static str },
    #[error(r#"a quoted word is not closed; inside one, write \" for " and \\ for \"#)]
    UnclosedQuote,
    #[error(transparent)]
    Interface(#[from] UnknownInterface),
    #[error("only syscalls have an ABI")]
    NeedlessAbi,
    #[error("say what to ignore, as in `ignore use runtime teardown`")]
    NothingToIgnore,
    #[error("there are more than the limit of {0} ignore rules and accepted interfaces")]
    TooManyRules(usize),
    #[error(
        "the baseline has format {found}, and this observatory reads up to format {highest}; upgrade observatory"
    )]
    NewerFormat { found: Text, highest: u32 },
}

pub(super) type Result<T, E = LineError> = std::result::Result<T, E>;
