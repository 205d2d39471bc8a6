//! What the fuzz targets share. README.md says how to run them.

use std::io::Write;

use tempfile::NamedTempFile;

/// For readers that take a path.
pub fn file_with(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

/// No input may get a character into our output that a terminal would act on.
#[track_caller]
pub fn assert_printable(text: &str) {
    assert!(!text.chars().any(|c| c.is_control() && c != '\n'), "{text:?}");
}
