//! Files: recordings, and the text files that people type. The path `-` is a standard stream.

pub mod archive;
pub mod elf_notes;
mod error;
pub mod input;
pub mod kernel_map;
pub mod output;
pub mod recording;

use std::path::Path;

pub use error::{Damage, Error};

use crate::model::text::Text;

/// Whether the path is `-`, which stands for standard input or standard output.
pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// A path as a message may show it, since a file's name can hold anything.
pub fn printable(path: &Path) -> Text {
    Text::from_bytes(path.as_os_str().as_encoded_bytes())
}
