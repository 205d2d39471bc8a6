//! Reads the files that people type, and writes files safely. The path `-` is a standard stream.

#[cfg(feature = "archives")]
pub mod archive;
mod compression;
mod error;
pub mod input;
pub mod output;

use std::path::Path;

pub use compression::Compression;
#[cfg(feature = "archives")]
pub use compression::decompress;
pub use error::{EncodingError, FileError};

use crate::Text;

/// Whether the path is `-`, which stands for standard input or standard output.
pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// A path as a message may show it, since a file's name can hold anything.
pub fn printable(path: &Path) -> Text {
    Text::from_bytes(path.as_os_str().as_encoded_bytes())
}
