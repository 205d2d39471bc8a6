//! Why the catalog cannot answer.

use std::error::Error;

use crate::model::text::Text;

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
    /// A catalog file, a product's profile or a source of OSV records cannot be read.
    #[error(transparent)]
    File(Box<dyn Error + Send + Sync>),
}

impl CatalogError {
    pub(super) fn file(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::File(error.into())
    }
}

pub(super) type Result<T, E = CatalogError> = std::result::Result<T, E>;
