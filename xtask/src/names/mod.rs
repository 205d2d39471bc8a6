//! `cargo xtask names`: brings the generated tables in `model/names` up to date with the headers of
//! the newest kernel that Debian has.
//!
//! Baselines hold names, so a table only grows. A name that the kernel has dropped stays, and a
//! number never gets a second name. The same headers always give the same bytes.

mod headers;
mod tables;

use std::{fmt::Write, fs, process::ExitCode};

use anyhow::{Context, Result, ensure};
use headers::Headers;
use tables::{AHEAD_OF_THE_HEADERS, Entry, FILES, Table, X86};

use crate::workspace;

const FOLDER: &str = "observatory-core/src/model/names/generated";
/// The list in each file of the names that format 1 held as numbers.
const ADDED: &str = "ADDED";
const WIDTH: usize = 100;

pub fn run() -> Result<ExitCode> {
    let headers = Headers::fetch()?;
    for (file, tables) in FILES {
        let path = workspace::root().join(FOLDER).join(file);
        let old = fs::read_to_string(&path).with_context(|| format!("cannot read {file}"))?;
        fs::write(&path, regenerate(&old, tables, &headers)?)?;
    }
    println!("The tables in {FOLDER} are those of Linux {}.", headers.version);
    Ok(ExitCode::SUCCESS)
}

fn regenerate(old: &str, tables: &[Table], headers: &Headers) -> Result<String> {
    let version = &headers.version;
    let mut text = format!(
        "//! Made by `cargo xtask names` from the headers of Linux {version}. Do not edit.\n\n\
         use crate::model::names::Table;\n"
    );
    let mut added = read_table(old, ADDED)?;
    for table in tables {
        let mut entries = read_table(old, table.name)?;
        let mut found = headers.values(table, entries.iter().map(|(name, _)| name.as_str()))?;
        let ahead = AHEAD_OF_THE_HEADERS.iter().filter(|(owner, ..)| *owner == table.name);
        found.extend(ahead.map(|&(_, name, value)| (name.to_owned(), value)));
        let new = grow(&mut entries, found).with_context(|| table.name)?;
        // Format 1 was only ever recorded on x86.
        added.extend(new.into_iter().filter(|_| table.triplet == X86));
        write_table(&mut text, table.name, &entries)?;
    }
    added.sort();
    added.dedup();
    text.push_str("\n/// The names above that format 1 held as numbers.");
    write_table(&mut text, ADDED, &added)?;
    Ok(text)
}

/// Appends the entries whose numbers have no name yet, and returns them.
fn grow(entries: &mut Vec<Entry>, found: Vec<Entry>) -> Result<Vec<Entry>> {
    let before = entries.len();
    for (name, value) in found {
        if let Some((_, known)) = entries.iter().find(|(known, _)| *known == name) {
            ensure!(*known == value, "{name} is {known:#x} in the table, and {value:#x} now");
        } else if entries.iter().all(|&(_, known)| known != value) {
            entries.push((name, value));
        }
    }
    Ok(entries[before..].to_vec())
}

fn opening(table: &str) -> String {
    format!("pub(crate) const {table}: Table = table! {{")
}

/// A table that the file does not have yet is empty.
fn read_table(text: &str, table: &str) -> Result<Vec<Entry>> {
    let Some((_, rest)) = text.split_once(&opening(table)) else { return Ok(Vec::new()) };
    let entry = |word: &str| {
        let (name, value) = word.split_once('=')?;
        let (digits, radix) = value.strip_prefix("0x").map_or((value, 10), |digits| (digits, 16));
        Some((name.to_owned(), u64::from_str_radix(digits, radix).ok()?))
    };
    let words = rest.split('}').next().unwrap_or_default().split_whitespace();
    words.map(|word| entry(word).with_context(|| format!("{table} holds `{word}`"))).collect()
}

fn write_table(text: &mut String, table: &str, entries: &[Entry]) -> Result<()> {
    write!(text, "\n{}", opening(table))?;
    let mut column = WIDTH;
    for (name, value) in entries {
        let word =
            if *value < 1024 { format!(" {name}={value}") } else { format!(" {name}={value:#x}") };
        if column + word.len() > WIDTH {
            text.push_str("\n   ");
            column = 3;
        }
        column += word.len();
        text.push_str(&word);
    }
    Ok(writeln!(text, "{}}};", if entries.is_empty() { "" } else { "\n" })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(list: &[(&str, u64)]) -> Vec<Entry> {
        list.iter().map(|&(name, value)| (name.to_owned(), value)).collect()
    }

    #[test]
    fn a_table_only_grows_and_reads_back() {
        let mut table = entries(&[("DROPPED", 1), ("OLD_NAME", 0xae80)]);
        let added = grow(&mut table, entries(&[("NEW_NAME", 0xae80), ("NEW", 3), ("ALIAS", 3)]));
        assert_eq!(added.unwrap(), entries(&[("NEW", 3)]));
        assert_eq!(table, entries(&[("DROPPED", 1), ("OLD_NAME", 0xae80), ("NEW", 3)]));
        assert!(grow(&mut table, entries(&[("NEW", 4)])).is_err());

        let mut text = String::new();
        write_table(&mut text, "T", &table).unwrap();
        assert_eq!(read_table(&text, "T").unwrap(), table);
    }
}
