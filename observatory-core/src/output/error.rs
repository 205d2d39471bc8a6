//! Why an output could not be made.

use std::io;

use crate::files;

/// Why an output could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant has its message")]
pub enum ReportError {
    #[error("cannot write JSON")]
    Json(#[from] serde_json::Error),
    #[error("cannot write CSV")]
    Csv(#[from] csv::Error),
    #[error(transparent)]
    Read(#[from] files::Error),
    #[error(transparent)]
    Write(#[from] io::Error),
}
