//! What can go wrong with a recording. Every `file` here is a name that is safe to print.

use observatory_support::files::FileError;

use crate::model::Text;

/// Why a recording could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant has its message")]
pub enum Error {
    #[error(transparent)]
    File(#[from] FileError),

    #[error(
        "{file} is not a recording: it does not start with a whole header; make one with `observatory run` or `record`"
    )]
    NotARecording { file: Text },
    #[error(
        "{file} has format {format}, and this observatory reads up to format {known}; upgrade observatory"
    )]
    NewerFormat { file: Text, format: u64, known: u32 },
    #[error(
        "{file} expands to over {factor} times its size; if you trust it, unpack it with `zstd -d`"
    )]
    ExpandsTooFar { file: Text, factor: u64 },
    #[error("{file}, line {line}")]
    Damaged { file: Text, line: u64, source: Damage },
    #[error("{file} has no sandbox {wanted}; {hint}")]
    NoSuchSandbox { file: Text, wanted: Text, hint: String },
}

/// Something that no recorder writes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant has its message")]
pub enum Damage {
    #[error("the line is longer than the limit of {} MiB; check that this is a recording", .0 >> 20)]
    LongLine(u64),
    #[error("the line is damaged ({0}); the lines before it open on their own")]
    BadLine(Text),
    #[error(
        "the checksum does not match, so the file is damaged or was edited; \
         use another copy, or remove its \"crc32\" fields to read it as it is"
    )]
    Checksum,
    #[error("a record follows the end of its run; the file is damaged")]
    AfterTheEnd,
    #[error("a second header is inside a run")]
    SecondHeader,
    #[error("a tick counts row {0}, which is not defined; the file is damaged")]
    UndefinedRow(u32),
    #[error("the run has more than the limit of {0} rows for each sandbox")]
    TooManyRows(usize),
}
