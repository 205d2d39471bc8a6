//! Why the catalog cannot answer.

use observatory_support::{
    Text,
    files::{EncodingError, FileError, archive::ArchiveError},
};

/// Why the catalog cannot answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CatalogError {
    #[error("{0} is not a folder of catalog files")]
    NotAFolder(Text),
    #[error("no engine is called `{name}`; {hint}")]
    UnknownEngine { name: Text, hint: String },
    #[error("no product is called `{name}`; {hint}, or give the path of your own .toml")]
    UnknownProduct { name: Text, hint: String },
    #[error("`{text}` is not a version of this engine; write it as {example}")]
    UnknownVersion { text: Text, example: &'static str },
    #[error("`{program}` is not {engine}; give the version of {engine} itself")]
    OtherProgram { program: Text, engine: Text },
    #[error("no OSV record could be read{0}; give a file of records, or leave out --osv")]
    NoRecords(String),
    #[error("{product} pins {version}, which is not a version of {engine}")]
    ForeignPin { product: Text, version: String, engine: Text },
    #[error("more than the limit of {limit} OSV records are about {engine}")]
    TooManyRecords { engine: Text, limit: usize },
    #[error("cannot read OSV records from {path}")]
    Osv { path: Text, source: ArchiveError },
    #[error("cannot read OSV records from {0}: it has no .json file")]
    NoOsvFiles(Text),
    #[error(transparent)]
    File(#[from] FileError),
}

/// What is wrong with one OSV record.
#[derive(Debug, thiserror::Error)]
pub(super) enum RecordError {
    #[error(transparent)]
    File(#[from] ArchiveError),
    #[error(transparent)]
    Encoding(#[from] EncodingError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Version(#[from] CatalogError),
    #[error("it is not an OSV record: {0}")]
    NotARecord(serde_json::Error),
    #[error("its id is empty")]
    NoId,
    #[error("it gives no range or list of versions")]
    NoVersions,
    #[error("it has more than {0} aliases")]
    TooManyAliases(usize),
    #[error("it has more than {0} ranges")]
    TooManyRanges(usize),
    #[error("a range ends before it is introduced")]
    EndsEarly,
}

pub(super) type Result<T, E = CatalogError> = std::result::Result<T, E>;
