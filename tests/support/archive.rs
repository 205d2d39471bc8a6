//! Makes zip archives, honest or not.

use std::io::Write;

use zip::{ZipWriter, write::SimpleFileOptions};

pub fn zipped(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The same archive, but that its last entry claims to unpack to `size` bytes.
pub fn declaring(zip: &[u8], size: u32) -> Vec<u8> {
    // The unpacked size is 24 bytes into the entry's central header.
    let at = zip.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap() + 24;
    [&zip[..at], &size.to_le_bytes(), &zip[at + 4..]].concat()
}
