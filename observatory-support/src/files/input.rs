//! Reads the files that people type, however their editor saved them.

use std::{
    fs::File,
    io::{self, Read},
    os::fd::AsFd,
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use serde::de::DeserializeOwned;

use super::FileError;
use crate::{
    Text,
    files::{EncodingError, is_standard_stream, printable},
};

/// What messages call an input.
pub fn name(path: &Path) -> Text {
    if is_standard_stream(path) { "standard input".into() } else { printable(path) }
}

/// Opens a file, or standard input for `-`.
pub fn open(path: &Path) -> Result<File, FileError> {
    static STANDARD_INPUT_TAKEN: AtomicBool = AtomicBool::new(false);
    let opened = if !is_standard_stream(path) {
        File::open(path)
    } else if STANDARD_INPUT_TAKEN.swap(true, Ordering::Relaxed) {
        return Err(FileError::StandardInputTwice);
    } else {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    };
    opened.map_err(|source| FileError::Read { file: name(path), source })
}

/// Reads a text file of at most `limit` bytes, however its editor encoded it and ended its lines.
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    let bytes = read_within(open(path)?, name(path), limit)?;
    decode(&bytes).map_err(|source| FileError::NotText { file: name(path), source })
}

/// Reads at most `limit` bytes of a stream that errors will call `file`.
pub fn read_within(stream: impl Read, file: Text, limit: u64) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    match stream.take(limit + 1).read_to_end(&mut bytes) {
        Err(source) => Err(FileError::Read { file, source }),
        Ok(length) if length as u64 > limit => Err(FileError::TooLarge { file, limit }),
        Ok(_) => Ok(bytes),
    }
}

/// Accepts UTF-8, or UTF-16 with a byte-order mark; drops the mark, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, EncodingError> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let line = before.split('\n').count();
        return Err(EncodingError { line, encoding: encoding.name() });
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Parses TOML. An error is one line, which starts with `origin` and the line number.
pub fn parse_toml<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T, FileError> {
    toml::from_str(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start).min(text.len());
        let number = text.as_bytes()[..start].split(|&byte| byte == b'\n').count();
        let line: String =
            text.lines().nth(number - 1).unwrap_or_default().chars().take(80).collect();
        let problem =
            format!("{} (at `{}`)", error.message().trim().replace('\n', "; "), line.trim());
        FileError::Syntax { file: origin.into(), line: number, problem: problem.into() }
    })
}

/// Reads `30s`, `5m`, `1h 30m`, `7d` or `1.5`, which is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let seconds =
        text.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let spelt = || {
        let span: jiff::Span = text.trim().to_lowercase().parse().ok()?;
        span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    seconds.or_else(spelt).ok_or_else(|| "write it as 30s, 5m or 1h30m".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let utf16: Vec<u8> =
            "\u{feff}a\r\nb\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [b"a\nb\n".as_slice(), b"\xef\xbb\xbfa\r\nb\r\n", b"a\rb\r", &utf16] {
            assert_eq!(decode(saved).unwrap(), "a\nb\n");
        }
    }

    #[test]
    fn errors_name_the_line() {
        assert!(decode(b"a\n\xe9").unwrap_err().to_string().starts_with("line 2 "));
        let error = parse_toml::<toml::Table>("a = 1\nb = ?\n", "f.toml").unwrap_err();
        assert!(error.to_string().starts_with("f.toml, line 2: "), "{error}");
    }
}
