//! What can go wrong with a file. Every `file` here is a name that is safe to print.

use std::io;

use crate::model::text::Text;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot read {file}")]
    Read { file: Text, source: io::Error },
    #[error("standard input can be read only once; name a file in place of one `-`")]
    StandardInputTwice,
    #[error(
        "{file} is larger than the limit of {} KiB for this kind of file; check that it is the right one",
        limit / 1024
    )]
    TooLarge { file: Text, limit: u64 },
    #[error("line {line} is not {encoding} text; save the file as UTF-8")]
    NotText { line: usize, encoding: &'static str },
    #[error("{file}, line {line}: {problem}")]
    Syntax { file: Text, line: usize, problem: Text },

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

    #[error("cannot write {file} (choose another path with -o)")]
    Create { file: Text, source: io::Error },
    #[error("cannot create the folder {folder} (choose another with -o)")]
    CreateFolder { folder: Text, source: io::Error },
    #[error("cannot write {file}; what was written before still opens")]
    Append { file: Text, source: io::Error },
    #[error("cannot write {file}; it is unchanged")]
    Replace { file: Text, source: io::Error },
    #[error("{file} is a symbolic link; name the real file, or remove the link")]
    SymbolicLink { file: Text },
    #[error("{file} has other hard links; remove it, or choose another path")]
    HardLink { file: Text },
    #[error("another observatory is writing {file}; wait until it ends, or choose another path")]
    Busy { file: Text },
    #[error("cannot write a temporary file; free some space, or set TMPDIR")]
    Temporary(#[source] io::Error),
}

/// Something that no recorder writes.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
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
