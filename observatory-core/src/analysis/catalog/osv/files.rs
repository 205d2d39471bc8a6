//! Finds the JSON documents in a file, a folder or a zip, within fixed limits.

use std::{
    fs::{self, File},
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use zip::ZipArchive;

use crate::files::printable;

const MIB: u64 = 1 << 20;
const MAX_DOCUMENT_BYTES: u64 = 4 * MIB;
const MAX_TOTAL_BYTES: u64 = 256 * MIB;
const MAX_ENTRIES: usize = 100_000;
const MAX_FOLDER_DEPTH: usize = 16;

/// Calls `visit` with each document's name, and its bytes or why they cannot be had.
///
/// It fails, before reading any, if the whole is past a limit.
pub fn for_each(path: &Path, mut visit: impl FnMut(&str, Result<Vec<u8>>)) -> Result<()> {
    let result = if path.is_dir() {
        in_folder(path, &mut visit)
    } else if is_zip(path) {
        in_zip(path, &mut visit)
    } else {
        read_file(path).map(|bytes| visit(&path.to_string_lossy(), Ok(bytes)))
    };
    result.with_context(|| format!("cannot read OSV records from {}", printable(path)))
}

fn is_zip(path: &Path) -> bool {
    let mut magic = [0; 2];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"PK"
}

/// macOS leaves a `._NAME` beside each file that it copies or zips.
fn is_document(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
        && path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"._"))
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    read_at_most(File::open(path)?, MAX_DOCUMENT_BYTES)?.with_context(too_large)
}

fn too_large() -> String {
    format!("it is larger than the limit of {} MiB for one file", MAX_DOCUMENT_BYTES / MIB)
}

/// `None` if there is more.
fn read_at_most(source: impl Read, limit: u64) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= limit).then_some(bytes))
}

fn check_totals(entries: usize, bytes: u64) -> Result<()> {
    let advice = "give only the records about this engine";
    ensure!(entries <= MAX_ENTRIES, "it has more than the limit of {MAX_ENTRIES} files; {advice}");
    ensure!(
        bytes <= MAX_TOTAL_BYTES,
        "it holds more than the limit of {} MiB of JSON; {advice}",
        MAX_TOTAL_BYTES / MIB
    );
    Ok(())
}

fn in_folder(root: &Path, visit: &mut impl FnMut(&str, Result<Vec<u8>>)) -> Result<()> {
    let (mut documents, mut entries, mut bytes) = (Vec::<PathBuf>::new(), 0, 0_u64);
    let mut folders = vec![(root.to_owned(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        ensure!(depth <= MAX_FOLDER_DEPTH, "folders nest past the limit of {MAX_FOLDER_DEPTH}");
        for entry in fs::read_dir(&folder).with_context(|| printable(&folder).to_string())? {
            let entry = entry?;
            let path = entry.path();
            // Links to folders are not followed, and a pipe would never end.
            if entry.file_type()?.is_dir() {
                folders.push((path, depth + 1));
            } else if is_document(&path) && path.is_file() {
                bytes += path.metadata()?.len().min(MAX_DOCUMENT_BYTES);
                documents.push(path);
            }
            entries += 1;
            check_totals(entries, bytes)?;
        }
    }
    ensure!(!documents.is_empty(), "it has no .json file");
    documents.sort();
    documents.iter().for_each(|path| visit(&path.to_string_lossy(), read_file(path)));
    Ok(())
}

fn in_zip(path: &Path, visit: &mut impl FnMut(&str, Result<Vec<u8>>)) -> Result<()> {
    let file = File::open(path)?;
    check_totals(0, file.metadata()?.len())?;
    let mut zip = ZipArchive::new(BufReader::new(file))?;
    check_totals(zip.len(), 0)?;
    let mut documents = Vec::new();
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index)?;
        if is_document(Path::new(entry.name())) {
            documents.push((entry.name().to_owned(), index, entry.size()));
        }
    }
    check_totals(0, documents.iter().fold(0, |sum, (_, _, size)| size.saturating_add(sum)))?;
    ensure!(!documents.is_empty(), "it has no .json file");
    documents.sort();
    for (name, index, size) in documents {
        let mut unpack = || {
            if size > MAX_DOCUMENT_BYTES {
                bail!(too_large());
            }
            // The totals trusted this size, so the entry is held to it.
            read_at_most(zip.by_index(index)?, size)?.context("it unpacks to more than it declares")
        };
        visit(&format!("{}:{name}", path.display()), unpack());
    }
    Ok(())
}
