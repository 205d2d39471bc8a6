//! What can go wrong with any file. Every `file` here is a name that is safe to print.

use std::io;

use crate::Text;

/// Why a file could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FileError {
    #[error("cannot read {file}")]
    Read { file: Text, source: io::Error },
    #[error("standard input can be read only once; name a file in place of one `-`")]
    StandardInputTwice,
    #[error(
        "{file} is larger than the limit of {} KiB for this kind of file; check that it is the right one",
        limit / 1024
    )]
    TooLarge { file: Text, limit: u64 },
    #[error("cannot read {file}")]
    NotText { file: Text, source: EncodingError },
    #[error("{file}, line {line}: {problem}")]
    Syntax { file: Text, line: usize, problem: Text },

    #[error("cannot write {file} (choose another path with -o)")]
    Create { file: Text, source: io::Error },
    #[error("cannot create the folder {folder} (choose another with -o)")]
    CreateFolder { folder: Text, source: io::Error },
    #[error("cannot write {file}; what was written before still opens")]
    Append { file: Text, source: io::Error },
    #[error("cannot write {file}; it is unchanged")]
    Replace { file: Text, source: io::Error },
    #[error("cannot keep the earlier {file} as {old}; remove it, or choose another path")]
    KeepOld { file: Text, old: Text, source: io::Error },
    #[error("{file} is a symbolic link; name the real file, or remove the link")]
    SymbolicLink { file: Text },
    #[error("{file} has other hard links; remove it, or choose another path")]
    HardLink { file: Text },
    #[error("another observatory is writing {file}; wait until it ends, or choose another path")]
    Busy { file: Text },
    #[error("cannot write a temporary file; free some space, or set TMPDIR")]
    Temporary(#[source] io::Error),
}

/// A file holds bytes that are not text.
#[derive(Debug, thiserror::Error)]
#[error("line {line} is not {encoding} text; save the file as UTF-8")]
pub struct EncodingError {
    pub(super) line: usize,
    pub(super) encoding: &'static str,
}
