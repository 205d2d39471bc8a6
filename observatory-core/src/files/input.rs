//! Reads the files that people type, however their editor saved them.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;

/// Reads a text file of at most `limit` bytes, as [`decode`] cleans it.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= limit,
        "{} is larger than the limit of {} KiB for this kind of file; check that it is the right one",
        path.display(),
        limit / 1024
    );
    decode(&bytes).with_context(|| format!("cannot read {}", path.display()))
}

/// Accepts UTF-8, or UTF-16 with a byte-order mark; drops the mark, and ends every line with `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.trim_start_matches('\u{feff}').to_owned(),
            Err(error) => {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                bail!("line {line} is not UTF-8 text; save the file as UTF-8")
            }
        },
    };
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String> {
    let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
    String::from_utf16(&units).map_err(|_| anyhow!("it is not valid UTF-16; save it as UTF-8"))
}

/// Parses TOML. An error is one line, which starts with `origin` and the line number.
pub fn parse_toml<T: DeserializeOwned>(text: &str, origin: &str) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let start = error.span().map_or(0, |span| span.start).min(text.len());
        let number = text.as_bytes()[..start].split(|&byte| byte == b'\n').count();
        let line: String =
            text.lines().nth(number - 1).unwrap_or_default().chars().take(80).collect();
        let problem =
            format!("{} (at `{}`)", error.message().trim().replace('\n', "; "), line.trim());
        anyhow!("{origin}, line {number}: {}", crate::model::text::Text::from(problem))
    })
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
