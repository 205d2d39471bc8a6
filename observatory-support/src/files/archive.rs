//! Visits the JSON files of a folder, a zip or a tar archive, within fixed limits. Nothing is unpacked to disk
//! under a name that the archive chose.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use zip::ZipArchive;

use crate::files::{Compression, decompress, input};

const MIB: u64 = 1 << 20;
const TAR_BLOCK: u64 = 512;
const MAX_DEPTH: usize = 16;
/// An archive may unpack to this many times its own size, and to [`ALWAYS_FINE`] in any case.
const MAX_RATIO: u64 = 200;
const ALWAYS_FINE: u64 = 64 * MIB;

/// Why an archive, or one file in it, cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArchiveError {
    #[error(transparent)]
    Open(#[from] super::FileError),
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Zip(#[from] zip::result::ZipError),
    #[error("it has more than the limit of {0} files; give only the part that you need")]
    TooManyFiles(usize),
    #[error("it holds more than the limit of {0} MiB; give only the part that you need")]
    TooLarge(u64),
    #[error(
        "it unpacks to more than the limit of {MAX_RATIO} times its size; if you trust it, unpack it \
         and give the folder"
    )]
    ExpandsTooFar,
    #[error("it is cut short; download it again")]
    Cut,
    #[error("it unpacks to more than it declares")]
    LargerThanDeclared,
    #[error("it is larger than the limit of {0} MiB for one file")]
    FileTooLarge(u64),
    #[error("folders nest past the limit of {MAX_DEPTH}")]
    FoldersTooDeep,
    #[error("its zips nest past the limit of 2")]
    ZipsTooDeep,
}

type Result<T> = std::result::Result<T, ArchiveError>;

#[derive(Clone, Copy)]
pub struct Limits {
    /// A larger file is skipped.
    pub file_mib: u64,
    pub total_mib: u64,
    /// Files and folders, wanted or not.
    pub entries: usize,
}

type Visit<'a> = &'a mut dyn FnMut(&Path, Result<&[u8]>);

struct Walk<'a> {
    limits: Limits,
    is_wanted: &'a dyn Fn(&Path) -> bool,
    visit: Visit<'a>,
    entries: usize,
    bytes: u64,
    /// The size of the archive, if it is one.
    packed: Option<u64>,
    buffer: Vec<u8>,
}

/// Calls `visit` with each file's path within the whole, and its bytes or why they cannot be had.
pub fn for_each_json<'a>(
    path: &Path,
    limits: Limits,
    is_wanted: &'a dyn Fn(&Path) -> bool,
    visit: Visit<'a>,
) -> Result<()> {
    let mut walk =
        Walk { limits, is_wanted, visit, entries: 0, bytes: 0, packed: None, buffer: Vec::new() };
    if path.is_dir() {
        return walk.folder(path);
    }
    let file = input::open(path)?;
    let facts = file.metadata()?;
    walk.packed = facts.is_file().then_some(facts.len());
    let mut file = BufReader::new(file);
    let start = file.fill_buf()?;
    match start {
        [b'P', b'K', ..] => walk.zip(file, true),
        _ if Compression::of(start).is_some() || start.get(257..262) == Some(b"ustar") => {
            walk.tar(decompress(file)?)
        }
        _ => {
            // Its own folder may be all that says that a record was rejected.
            let folders = path.ancestors().nth(3).unwrap_or(Path::new(""));
            walk.read(path.strip_prefix(folders).unwrap_or(path), Ok(file), None);
            Ok(())
        }
    }
}

impl Walk<'_> {
    /// macOS leaves a `._NAME` beside each file that it copies.
    fn wants(&self, name: &Path) -> bool {
        name.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"))
            && name.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b"."))
            && (self.is_wanted)(name)
    }

    fn count(&mut self, bytes: u64) -> Result<()> {
        (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(bytes));
        let Limits { entries, total_mib, .. } = self.limits;
        let most = self.packed.map_or(u64::MAX, |it| it.saturating_mul(MAX_RATIO).max(ALWAYS_FINE));
        if self.entries > entries {
            Err(ArchiveError::TooManyFiles(entries))
        } else if self.bytes > total_mib * MIB {
            Err(ArchiveError::TooLarge(total_mib))
        } else if self.bytes > most {
            Err(ArchiveError::ExpandsTooFar)
        } else {
            Ok(())
        }
    }

    /// The totals have trusted the `declared` size, so the file is held to it.
    fn read(&mut self, name: &Path, source: io::Result<impl Read>, declared: Option<u64>) {
        self.buffer.clear();
        let (limit, declared) = (self.limits.file_mib, declared.unwrap_or(u64::MAX));
        let most = declared.min(limit * MIB);
        let read = source.and_then(|source| source.take(most + 1).read_to_end(&mut self.buffer));
        let bytes = match read.map(|length| length as u64) {
            Err(error) => Err(error.into()),
            Ok(length) if length > declared => Err(ArchiveError::LargerThanDeclared),
            Ok(length) if length > most => Err(ArchiveError::FileTooLarge(limit)),
            Ok(_) => Ok(&self.buffer[..]),
        };
        (self.visit)(name, bytes);
    }

    fn folder(&mut self, root: &Path) -> Result<()> {
        let mut folders = vec![PathBuf::new()];
        while let Some(folder) = folders.pop() {
            if folder.iter().count() > MAX_DEPTH {
                return Err(ArchiveError::FoldersTooDeep);
            }
            let entries = fs::read_dir(root.join(&folder))?.take(self.limits.entries + 1);
            let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
            // So that the result does not depend on the file system's order.
            entries.sort_by_cached_key(fs::DirEntry::file_name);
            for entry in entries {
                let (name, mut bytes) = (folder.join(entry.file_name()), 0);
                // Links to folders are not followed, and a pipe would never end.
                if entry.file_type()?.is_dir() {
                    folders.extend((entry.file_name() != ".git").then_some(name));
                } else if self.wants(&name) && entry.path().is_file() {
                    self.read(&name, File::open(entry.path()), None);
                    bytes = self.buffer.len() as u64;
                }
                self.count(bytes)?;
            }
        }
        Ok(())
    }

    fn tar(&mut self, source: impl Read) -> Result<()> {
        // The limit also holds for what is not an entry's content, such as a very long name.
        let limit = self.packed.map_or(self.limits.total_mib * MIB, |it| {
            it.saturating_mul(2 * MAX_RATIO).max(2 * ALWAYS_FINE)
        });
        let mut archive = tar::Archive::new(source.take(limit));
        let mut end_of_files = 0;
        for entry in archive.entries()? {
            let entry = entry?;
            end_of_files =
                entry.raw_file_position().saturating_add(entry.size().next_multiple_of(TAR_BLOCK));
            self.count(entry.size())?;
            let name = entry.path()?.into_owned();
            if entry.header().entry_type().is_file() && self.wants(&name) {
                self.read(&name, Ok(entry), None);
            }
        }
        // Only at its end does a compressed stream show that it was whole.
        let mut rest = archive.into_inner();
        io::copy(&mut rest, &mut io::sink())?;
        match rest.limit() {
            0 => Err(ArchiveError::ExpandsTooFar),
            // A whole archive ends with empty blocks. The reader also stops quietly where it was cut.
            left if limit - left < end_of_files.saturating_add(TAR_BLOCK) => Err(ArchiveError::Cut),
            _ => Ok(()),
        }
    }

    /// cvelistV5's daily release is a zip that holds one zip.
    fn zip(&mut self, file: BufReader<File>, may_nest: bool) -> Result<()> {
        let mut zip = ZipArchive::new(file)?;
        let mut entries = Vec::new();
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index)?;
            self.count(entry.size())?;
            entries.push((PathBuf::from(entry.name()), entry.size()));
        }
        for (index, (name, size)) in entries.into_iter().enumerate() {
            if self.wants(&name) {
                self.read(&name, zip.by_index(index).map_err(io::Error::other), Some(size));
            } else if name.extension().is_some_and(|ending| ending == "zip") {
                if !may_nest {
                    return Err(ArchiveError::ZipsTooDeep);
                }
                let mut inner = tempfile::tempfile()?;
                io::copy(&mut zip.by_index(index)?.take(size), &mut inner)?;
                inner.rewind()?;
                self.zip(BufReader::new(inner), false)?;
            }
        }
        Ok(())
    }
}
