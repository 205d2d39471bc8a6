//! Reads the files that a user puts in place of the built-in ones.

use std::path::Path;

use observatory_support::files::input;
use serde::de::DeserializeOwned;

use crate::error::Result;

/// The most bytes in a catalog file or a product profile.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = input::read_text(path, MAX_FILE_BYTES)?;
    Ok(input::parse_toml(&text, &path.to_string_lossy())?)
}
