//! Reads the files that a user puts in place of the built-in ones.

use std::path::Path;

use serde::de::DeserializeOwned;

use super::error::{CatalogError, Result};
use crate::files::input;

/// The most bytes in a catalog file or a product profile.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = input::read_text(path, MAX_FILE_BYTES).map_err(CatalogError::file)?;
    input::parse_toml(&text, &path.to_string_lossy()).map_err(CatalogError::file)
}
