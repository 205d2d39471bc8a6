//! A tar entry's data and extended header: file capabilities, and the sparse files of GNU tar and bsdtar.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    ops::Range,
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use rustix::fs::XattrFlags;
use tar::Entry;

pub(super) const BLOCK: u64 = 512;
const CAPABILITY: &str = "security.capability";
const MAX_SPARSE_PIECES: u64 = 1 << 20;

/// What the extended header says that the tar crate leaves to us.
#[derive(Default)]
pub(super) struct Extensions {
    /// A sparse file's own name. Its entry has a made-up one.
    pub name: Option<PathBuf>,
    /// A sparse file's size, with its holes.
    pub size: Option<u64>,
    /// The offset and the length of each piece of data, in turn. `None` if the data starts with this list.
    map: Option<Vec<u64>>,
    capability: Option<Vec<u8>>,
}

impl Extensions {
    pub(super) fn of(entry: &mut Entry<impl Read>) -> Result<Self> {
        let mut all = Self::default();
        for extension in entry.pax_extensions()?.into_iter().flatten() {
            let extension = extension?;
            let value = extension.value_bytes();
            match extension.key_bytes() {
                b"GNU.sparse.name" => all.name = Some(OsStr::from_bytes(value).into()),
                b"GNU.sparse.size" | b"GNU.sparse.realsize" => all.size = Some(number(value)?),
                b"GNU.sparse.map" | b"GNU.sparse.offset" | b"GNU.sparse.numbytes" => {
                    for digits in value.split(|&byte| byte == b',') {
                        all.map.get_or_insert_default().push(number(digits)?);
                    }
                }
                b"SCHILY.xattr.security.capability" => all.capability = Some(value.to_vec()),
                _ => {}
            }
        }
        Ok(all)
    }

    /// `buffer` is only room to copy through.
    pub(super) fn write(
        &self,
        entry: &mut Entry<impl Read>,
        file: &File,
        buffer: &mut [u8],
    ) -> Result<()> {
        let size = self.size.unwrap_or(entry.size());
        let map = match (&self.map, self.size) {
            (_, None) => &vec![0, size],
            (Some(map), _) => map,
            (None, _) => &read_map(entry)?,
        };
        let mut written = 0;
        for &[offset, length] in map.as_chunks().0 {
            let end = offset.checked_add(length).filter(|&end| end <= size);
            written =
                copy(entry, file, offset..end.context("its data lies past its end")?, buffer)?
                    .max(written);
        }
        if written < size {
            file.set_len(size)?;
        }
        Ok(())
    }

    /// Call it after the file has its owner, whose change clears them.
    pub(super) fn set_capabilities(&self, path: &Path) -> Result<()> {
        let set =
            |value: &Vec<u8>| rustix::fs::lsetxattr(path, CAPABILITY, value, XattrFlags::empty());
        self.capability.iter().try_for_each(set).context("cannot give it its file capabilities")
    }
}

fn number(digits: &[u8]) -> Result<u64> {
    let number = str::from_utf8(digits).ok().and_then(|it| it.trim_end().parse().ok());
    number.context("its list of holes is damaged")
}

/// The number of pieces and then their numbers, each on a line, padded to a whole block.
fn read_map(data: &mut impl Read) -> Result<Vec<u64>> {
    let mut read = 0;
    let mut next = || {
        // A buffer of one byte reads nothing past the line.
        let (mut line, mut bytes) =
            (Vec::new(), BufReader::with_capacity(1, data.by_ref().take(32)));
        read += bytes.read_until(b'\n', &mut line)? as u64;
        number(&line)
    };
    let pieces = next()?;
    ensure!(pieces <= MAX_SPARSE_PIECES, "it has more than the limit of {MAX_SPARSE_PIECES} holes");
    let map = (0..2 * pieces).map(|_| next()).collect::<Result<_>>()?;
    io::copy(&mut data.take(read.next_multiple_of(BLOCK) - read), &mut io::sink())?;
    Ok(map)
}

/// Zeros become holes, which take no memory. Returns where the last bytes that were written end.
fn copy(
    data: &mut impl Read,
    file: &File,
    Range { start: mut at, end }: Range<u64>,
    buffer: &mut [u8],
) -> Result<u64> {
    let mut written = 0;
    while at < end {
        let wanted = buffer.len().min((end - at).try_into().unwrap_or(usize::MAX));
        let length = data.read(&mut buffer[..wanted])?;
        ensure!(length > 0, "the data ends in the middle of it");
        if buffer[..length].iter().any(|&byte| byte != 0) {
            file.write_all_at(&buffer[..length], at)?;
            written = at + length as u64;
        }
        at += length as u64;
    }
    Ok(written)
}
