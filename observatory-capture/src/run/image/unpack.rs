//! Unpacks an untrusted tar stream: a layer, or the archive that holds the layers.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File, Permissions},
    io::{self, BufReader, Read},
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, fchown, lchown, symlink},
    },
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    fcntl::{AT_FDCWD, OFlag, open, openat},
    sys::{
        stat::{Mode, UtimensatFlags, futimens, utimensat},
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

const BUFFER_BYTES: usize = 64 << 10;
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
    /// The folder of the last entry, until something is removed. Most entries share it with the one before.
    last: Option<Folder>,
    /// The current stream's folders with their times, which each new file in them would change again.
    times: Vec<(PathBuf, TimeSpec)>,
    buffer: Vec<u8>,
}

struct Folder {
    /// As the stream names it.
    name: PathBuf,
    path: PathBuf,
    handle: File,
}

impl<'a> Unpacker<'a> {
    pub(crate) fn new(root: &'a Path) -> Self {
        Self {
            root,
            entries: 0,
            made: HashSet::new(),
            emptied: HashSet::new(),
            last: None,
            times: Vec::new(),
            buffer: vec![0; BUFFER_BYTES],
        }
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
        let tar = Measured { stream: decompress(stream)?, hash: Sha256::new(), read: 0, limit };
        let mut tar = BufReader::with_capacity(BUFFER_BYTES, tar);
        self.made.clear();
        self.emptied.clear();
        self.last = None;
        let mut written = 0_u64;
        for entry in Archive::new(&mut tar).entries()? {
            let mut entry = entry.map_err(unreadable)?;
            self.entries += 1;
            ensure!(
                self.entries <= MAX_ENTRIES,
                "it has more than the limit of {MAX_ENTRIES} files"
            );
            let name = entry.path_bytes().into_owned();
            let context = || format!("cannot unpack `{}`", shorten(&Text::from_bytes(&name), 200));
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
        for (path, time) in self.times.drain(..) {
            // A later entry may have put a symlink on the way to it.
            if resolve(self.root, path.strip_prefix(self.root)?).is_ok_and(|it| it.path == path) {
                let _ = utimensat(AT_FDCWD, &path, &time, &time, UtimensatFlags::NoFollowSymlink);
            }
        }
        Ok(format!("sha256:{}", const_hex::encode(tar.into_inner().hash.finalize())))
    }

    fn place(&mut self, entry: &mut Entry<impl Read>, extensions: &Extensions) -> Result<()> {
        let kind = entry.header().entry_type();
        let name = extensions.name.clone().map_or_else(|| entry.path().map(Into::into), Ok)?;
        let Some((parent, last)) = split(&name)? else { return Ok(()) };
        let folder = match self.last.take().filter(|it| it.name == parent) {
            Some(folder) => folder,
            None => self.enter(parent)?,
        };
        let path = folder.path.join(last);
        if let Some(hidden) = last.as_bytes().strip_prefix(WHITEOUT) {
            return match hidden {
                OPAQUE => self.empty_of_older(&folder.path),
                b"" | b"." | b".." => bail!("it is a whiteout that names no file"),
                name => self.remove_older(&folder.path.join(OsStr::from_bytes(name))),
            };
        }
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let original = (kind == EntryType::Link)
            .then(|| self.locate(&target))
            .transpose()
            .context("it is a hard link to another file")?;
        let create = || match kind {
            EntryType::Directory => fs::create_dir(&path).map(|()| None),
            EntryType::Symlink => symlink(&target, &path).map(|()| None),
            EntryType::Link => {
                fs::hard_link(original.as_ref().unwrap_or(&target), &path).map(|()| None)
            }
            // A device's node is made too, to replace what was there, and then removed.
            EntryType::Fifo | EntryType::Char | EntryType::Block => {
                Ok(mkfifo(&path, Mode::empty()).map(|()| None)?)
            }
            _ => {
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                Ok(Some(File::from(openat(&folder.handle, last, flags, Mode::empty())?)))
            }
        };
        let file = match create() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                match path.symlink_metadata()?.is_dir() {
                    true if kind.is_dir() => None,
                    true => fs::remove_dir_all(&path).and_then(|()| create())?,
                    false => fs::remove_file(&path).and_then(|()| create())?,
                }
            }
            made => {
                self.last = Some(folder);
                made?
            }
        };
        let facts = Facts::of(entry.header())?;
        match (file, kind) {
            (Some(file), _) => {
                extensions.write(entry, &file, &mut self.buffer)?;
                facts.set_on(&file)?;
                extensions.set_capabilities(&path)?;
            }
            (_, EntryType::Link) => {}
            // A sandbox gets its devices from its runtime.
            (_, EntryType::Char | EntryType::Block) => fs::remove_file(&path)?,
            _ => facts.set_at(&path, kind)?,
        }
        self.times.extend(kind.is_dir().then(|| (path.clone(), facts.time)));
        self.made.insert(path);
        Ok(())
    }

    /// The host's path for an entry's, whose last part is not followed.
    fn locate(&self, name: &Path) -> Result<PathBuf> {
        let (folder, last) = split(name)?.context("that is the root")?;
        Ok(self.resolve(folder)?.join(last))
    }

    fn resolve(&self, folder: &Path) -> Result<PathBuf> {
        let folder = resolve(self.root, folder)?;
        ensure!(!folder.leads_out, "its path goes through a symlink that leads out of the image");
        Ok(folder.path)
    }

    /// Makes what is missing of a folder.
    fn enter(&mut self, name: &Path) -> Result<Folder> {
        let path = self.resolve(name)?;
        let below_root = path.ancestors().take_while(|&above| above != self.root);
        for folder in Vec::from_iter(below_root).into_iter().rev() {
            self.made.insert(folder.to_owned());
            if !folder.exists() {
                self.entries += 1;
                fs::create_dir(folder)?;
                fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            }
        }
        let handle =
            open(&path, OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC, Mode::empty())?
                .into();
        Ok(Folder { name: name.to_owned(), path, handle })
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

/// An entry's folder, and its own name. `None` for the root.
fn split(name: &Path) -> Result<Option<(&Path, &OsStr)>> {
    ensure!(name.as_os_str().len() < MAX_PATH_BYTES, "its path is longer than Linux allows");
    ensure!(
        name.iter().count() <= MAX_DEPTH,
        "its path is deeper than the limit of {MAX_DEPTH} folders"
    );
    let climbs = name.components().any(|part| part == Component::ParentDir);
    ensure!(!climbs, "its path has `..`, which could lead out of the image");
    Ok(name.parent().zip(name.file_name()))
}

/// The owner is set before the mode, since a change of owner clears the setuid bit.
struct Facts {
    uid: u32,
    gid: u32,
    mode: Permissions,
    /// Python, for one, recompiles a module whose time has changed.
    time: TimeSpec,
}

impl Facts {
    fn of(header: &tar::Header) -> Result<Self> {
        // Some tools leave these fields blank for root.
        let id = |field: io::Result<u64>| u32::try_from(field.unwrap_or(0));
        Ok(Self {
            uid: id(header.uid())?,
            gid: id(header.gid())?,
            mode: Permissions::from_mode(header.mode().unwrap_or(0) & 0o7777),
            time: TimeSpec::new(header.mtime().unwrap_or(0).try_into().unwrap_or(0), 0),
        })
    }

    fn set_on(&self, file: &File) -> Result<()> {
        fchown(file, Some(self.uid), Some(self.gid))?;
        file.set_permissions(self.mode.clone())?;
        Ok(futimens(file, &self.time, &self.time)?)
    }

    fn set_at(&self, path: &Path, kind: EntryType) -> Result<()> {
        lchown(path, Some(self.uid), Some(self.gid))?;
        // A symlink has no mode of its own.
        if !kind.is_symlink() {
            fs::set_permissions(path, self.mode.clone())?;
        }
        Ok(utimensat(AT_FDCWD, path, &self.time, &self.time, UtimensatFlags::NoFollowSymlink)?)
    }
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
