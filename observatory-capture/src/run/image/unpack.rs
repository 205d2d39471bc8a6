//! Unpacks an untrusted tar stream: a layer, or the archive that holds the layers.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, Permissions},
    io::{self, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, lchown, symlink},
    },
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    fcntl::AT_FDCWD,
    sys::{
        stat::{Mode, UtimensatFlags, utimensat},
        statvfs::statvfs,
        time::TimeSpec,
    },
    unistd::mkfifo,
};
use observatory_core::model::Text;
use observatory_support::{files::decompress, phrase::shorten};
use sha2::{Digest, Sha256};
use tar::{Archive, Entry, EntryType};

use super::content::{BLOCK, Extensions};
use crate::{interrupt, run::root_path::resolve};

const MAX_ENTRIES: u64 = 1_000_000;
const MAX_PATH_BYTES: usize = 4096;
/// Following a path takes time with the square of this.
const MAX_DEPTH: usize = 128;
/// A stream may grow to this many times its size, and by [`FREE_GROWTH`] more. That is room for the zeros
/// that `useradd` leaves in /var/log/lastlog for a uid in the millions.
const MAX_GROWTH: u64 = 200;
const FREE_GROWTH: u64 = 1 << 30;

const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..opq";

/// A folder that nobody else writes to, and what has gone into it.
pub(crate) struct Unpacker<'a> {
    root: &'a Path,
    entries: u64,
    /// What the current stream has made, which its own whiteouts do not remove.
    made: HashSet<PathBuf>,
    /// The folders in which nothing is left of the earlier streams.
    emptied: HashSet<PathBuf>,
}

impl<'a> Unpacker<'a> {
    pub(crate) fn new(root: &'a Path) -> Self {
        Self { root, entries: 0, made: HashSet::new(), emptied: HashSet::new() }
    }

    /// Lays a stream of `size` bytes, if that is known, over what is there. Returns the digest
    /// of the uncompressed tar, as `sha256:…`.
    pub(crate) fn apply(&mut self, stream: impl Read, size: Option<u64>) -> Result<String> {
        let space = statvfs(self.root)?;
        let room = space.blocks_available() * space.fragment_size();
        let most = size.map(|size| size.saturating_mul(MAX_GROWTH).saturating_add(FREE_GROWTH));
        let limit = match most.filter(|&most| most < room) {
            Some(most) => Limit::Growth(most),
            None => Limit::Room(room),
        };
        let mut tar = Measured { stream: decompress(stream)?, hash: Sha256::new(), read: 0, limit };
        self.made.clear();
        self.emptied.clear();
        let mut written = 0_u64;
        for entry in Archive::new(&mut tar).entries()? {
            let mut entry = entry.map_err(unreadable)?;
            self.entries += 1;
            ensure!(
                self.entries <= MAX_ENTRIES,
                "it has more than the limit of {MAX_ENTRIES} files"
            );
            let name = shorten(&Text::from_bytes(&entry.path_bytes()), 200);
            let context = || format!("cannot unpack `{name}`");
            if entry.header().entry_type() == EntryType::XGlobalHeader {
                continue;
            }
            let extensions = Extensions::of(&mut entry).with_context(context)?;
            // By the size that it claims, so that a bomb is refused before it is read.
            written = written.saturating_add(entry.size());
            limit.check(written)?;
            self.place(&mut entry, &extensions).with_context(context)?;
        }
        io::copy(&mut tar, &mut io::sink()).map_err(unreadable)?;
        Ok(format!("sha256:{}", const_hex::encode(tar.hash.finalize())))
    }

    fn place(&mut self, entry: &mut Entry<impl Read>, extensions: &Extensions) -> Result<()> {
        let kind = entry.header().entry_type();
        let name = extensions.name.clone().map_or_else(|| entry.path().map(Into::into), Ok)?;
        let Some(path) = self.locate(&name)? else { return Ok(()) };
        let folder = path.parent().unwrap_or(self.root);
        self.create_folders(folder)?;
        if let Some(hidden) = path.file_name().and_then(|it| it.as_bytes().strip_prefix(WHITEOUT)) {
            return match hidden {
                OPAQUE => self.empty_of_older(folder),
                b"" | b"." | b".." => bail!("it is a whiteout that names no file"),
                name => self.remove_older(&folder.join(OsStr::from_bytes(name))),
            };
        }
        let earlier = fs::symlink_metadata(&path).ok();
        match earlier.map(|earlier| earlier.is_dir()) {
            Some(true) if kind.is_dir() => {}
            Some(true) => fs::remove_dir_all(&path)?,
            Some(false) => fs::remove_file(&path)?,
            None => {}
        }
        self.made.insert(path.clone());
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match kind {
            EntryType::Directory => fs::create_dir_all(&path)?,
            EntryType::Symlink => symlink(target, &path)?,
            EntryType::Link => {
                let original = self.locate(&target).context("it is a hard link to another file")?;
                return Ok(fs::hard_link(original.context("it is a hard link to /")?, &path)?);
            }
            EntryType::Fifo => mkfifo(&path, Mode::empty())?,
            // A sandbox gets its devices from its runtime.
            EntryType::Char | EntryType::Block => return Ok(()),
            _ => extensions.write(entry, &path)?,
        }
        set_metadata(&path, entry.header())?;
        if kind.is_symlink() { Ok(()) } else { extensions.set_capabilities(&path) }
    }

    /// The host's path for an entry's, whose last part is not followed. `None` for the root.
    fn locate(&self, name: &Path) -> Result<Option<PathBuf>> {
        ensure!(name.as_os_str().len() < MAX_PATH_BYTES, "its path is longer than Linux allows");
        ensure!(
            name.iter().count() <= MAX_DEPTH,
            "its path is deeper than the limit of {MAX_DEPTH} folders"
        );
        let climbs = name.components().any(|part| part == Component::ParentDir);
        ensure!(!climbs, "its path has `..`, which could lead out of the image");
        let Some((folder, last)) = name.parent().zip(name.file_name()) else { return Ok(None) };
        let folder = resolve(self.root, folder)?;
        ensure!(!folder.leads_out, "its path goes through a symlink that leads out of the image");
        Ok(Some(folder.path.join(last)))
    }

    fn create_folders(&mut self, folder: &Path) -> Result<()> {
        let below_root = folder.ancestors().take_while(|&above| above != self.root);
        for folder in Vec::from_iter(below_root).into_iter().rev() {
            self.made.insert(folder.to_owned());
            if !folder.exists() {
                self.entries += 1;
                fs::create_dir(folder)?;
                fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            }
        }
        Ok(())
    }

    fn empty_of_older(&mut self, folder: &Path) -> Result<()> {
        if !self.emptied.insert(folder.to_owned()) {
            return Ok(());
        }
        fs::read_dir(folder)?.try_for_each(|entry| self.remove_older(&entry?.path()))
    }

    fn remove_older(&mut self, path: &Path) -> Result<()> {
        let Ok(file) = fs::symlink_metadata(path) else { return Ok(()) };
        match (self.made.contains(path), file.is_dir()) {
            (true, true) => self.empty_of_older(path),
            (true, false) => Ok(()),
            (false, true) => Ok(fs::remove_dir_all(path)?),
            (false, false) => Ok(fs::remove_file(path)?),
        }
    }
}

fn set_metadata(path: &Path, header: &tar::Header) -> Result<()> {
    // Some tools leave these fields blank for root.
    let id = |field: io::Result<u64>| u32::try_from(field.unwrap_or(0));
    lchown(path, Some(id(header.uid())?), Some(id(header.gid())?))?;
    // After the owner, whose change clears the setuid bit. A symlink has no mode of its own.
    if !header.entry_type().is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(header.mode()? & 0o7777))?;
    }
    // Python, for one, recompiles a module whose time has changed.
    let time = TimeSpec::new(header.mtime().unwrap_or(0).try_into().unwrap_or(0), 0);
    Ok(utimensat(AT_FDCWD, path, &time, &time, UtimensatFlags::NoFollowSymlink)?)
}

/// The tar crate's own errors quote the bytes that it could not read.
fn unreadable(error: io::Error) -> anyhow::Error {
    match error.downcast::<Stopped>() {
        Ok(stopped) => stopped.into(),
        Err(error) => {
            let why =
                String::from_iter(error.to_string().chars().take_while(|&c| c != ':').take(80));
            anyhow::anyhow!("it is damaged, or is not a tar archive ({})", Text::from(why))
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Limit {
    Growth(u64),
    Room(u64),
}

#[derive(Debug, thiserror::Error)]
enum Stopped {
    #[error(
        "it expands to more than the limit of {MAX_GROWTH} times its size plus {} MiB, as a \
         decompression bomb does",
        FREE_GROWTH >> 20
    )]
    Bomb,
    #[error(
        "it is larger than the limit: an image is unpacked in a quarter of RAM, of which {} MiB are \
         left; unpack it to disk yourself, and pass --rootfs",
        .0 >> 20
    )]
    TooLarge(u64),
    #[error("interrupted")]
    Interrupted,
}

impl Limit {
    fn check(self, bytes: u64) -> Result<(), Stopped> {
        match self {
            Self::Growth(most) if bytes > most => Err(Stopped::Bomb),
            Self::Room(room) if bytes > room => Err(Stopped::TooLarge(room)),
            _ => interrupt::received().map_or(Ok(()), |_| Err(Stopped::Interrupted)),
        }
    }
}

/// Hashes what is read through it, and fails at a limit.
struct Measured<R> {
    stream: R,
    hash: Sha256,
    read: u64,
    limit: Limit,
}

impl<R: Read> Read for Measured<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        self.hash.update(&buffer[..length]);
        // umoci ends a layer right after its last file. One that was cut fails its digest.
        let padding = self.read.next_multiple_of(BLOCK) - self.read;
        let length = if length == 0 { io::repeat(0).take(padding).read(buffer)? } else { length };
        self.read += length as u64;
        self.limit.check(self.read).map_err(io::Error::other)?;
        Ok(length)
    }
}
