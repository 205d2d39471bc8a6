//! Creates output files and folders safely, as root, for the person who asked for them.

use std::{
    env,
    fs::{self, File, Metadata, Permissions, TryLockError},
    io::{self, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, fchown, lchown},
    },
    path::Path,
};

use rustix::{
    fs::{Mode, OFlags},
    io::Errno,
};
use tempfile::NamedTempFile;

use super::FileError;
use crate::{
    Text,
    files::{is_standard_stream, printable},
};

/// Who may read a file that [`replace`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only the invoking user.
    Private,
    /// Whoever could read the old file; everyone, if there was none.
    Shared,
}

/// Where writing begins in a file that exists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Start {
    Empty,
    /// In a new file. One that holds anything is kept as `NAME.old`.
    BesideOld,
    AtTheEnd,
}

/// What messages call an output.
pub fn name(path: &Path) -> Text {
    if is_standard_stream(path) { "standard output".into() } else { printable(path) }
}

/// The uid and gid of the user who ran sudo, if that is how we became root.
pub fn invoking_user() -> Option<(u32, u32)> {
    let id = |name| env::var(name).ok()?.parse().ok();
    rustix::process::geteuid().is_root().then_some(()).and(id("SUDO_UID").zip(id("SUDO_GID")))
}

/// Creates or empties a file, with mode 0600, for the invoking user, and never through a link.
pub fn create_private(path: &Path) -> Result<File, FileError> {
    open_private(path, Start::Empty)
}

/// The file is locked until it is closed, so that a second writer is refused.
pub fn open_private(path: &Path, start: Start) -> Result<File, FileError> {
    let failed = |source| FileError::Create { file: name(path), source };
    if is_standard_stream(path) {
        return io::stdout().as_fd().try_clone_to_owned().map(File::from).map_err(failed);
    }
    let mut flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    flags.set(OFlags::APPEND, start == Start::AtTheEnd);
    let file = match rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR) {
        Err(Errno::LOOP) => return Err(FileError::SymbolicLink { file: name(path) }),
        other => File::from(other.map_err(|errno| failed(errno.into()))?),
    };
    let metadata = file.metadata().map_err(failed)?;
    if metadata.is_file() || metadata.file_type().is_fifo() {
        lock(&file, path)?;
    }
    // A device or a pipe is written as it is.
    if metadata.is_file() {
        if metadata.nlink() > 1 {
            return Err(FileError::HardLink { file: name(path) });
        }
        match start {
            Start::Empty => file.set_len(0).map_err(failed)?,
            Start::BesideOld if metadata.len() > 0 => {
                let old = path.with_added_extension("old");
                fs::rename(path, &old).map_err(|source| FileError::KeepOld {
                    file: name(path),
                    old: name(&old),
                    source,
                })?;
                return open_private(path, Start::Empty);
            }
            Start::BesideOld | Start::AtTheEnd => {}
        }
        set_access(&file, Access::Private, None);
    }
    Ok(file)
}

fn lock(file: &File, path: &Path) -> Result<(), FileError> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(FileError::Busy { file: name(path) }),
        // Some file systems have no locks, which is no reason to lose a recording.
        _ => Ok(()),
    }
}

/// Failures are ignored: some file systems have no owners or modes, and only root may give a file away.
fn set_access(file: &File, access: Access, old: Option<&Metadata>) {
    let (mode, owner) = match (access, old) {
        (Access::Private, _) => (0o600, invoking_user()),
        (Access::Shared, None) => (0o644, invoking_user()),
        (Access::Shared, Some(old)) => (old.mode(), Some((old.uid(), old.gid()))),
    };
    let _ = file.set_permissions(Permissions::from_mode(mode));
    if let Some((uid, gid)) = owner {
        let _ = fchown(file, Some(uid), Some(gid));
    }
}

/// Writes a file whole or not at all. A device, a pipe or `-` is written as it is.
pub fn replace(path: &Path, access: Access, contents: &[u8]) -> Result<(), FileError> {
    replace_with(path, access, |mut file| file.write_all(contents))
}

/// As [`replace`], for contents that are too large to hold in memory.
pub fn replace_with(
    path: &Path,
    access: Access,
    write: impl FnOnce(File) -> io::Result<()>,
) -> Result<(), FileError> {
    let old = path.symlink_metadata().ok();
    if is_standard_stream(path) || old.as_ref().is_some_and(|old| !old.is_file()) {
        let file = open_private(path, Start::Empty)?;
        return write(file).map_err(|source| FileError::Create { file: name(path), source });
    }
    // A recorder would go on writing to a file that no longer has a name.
    if let Ok(current) = File::open(path) {
        lock(&current, path)?;
        let _ = current.unlock();
    }
    let write_and_rename = || {
        let successor = NamedTempFile::new_in(path.parent().unwrap_or(Path::new(".")))?;
        write(successor.as_file().try_clone()?)?;
        set_access(successor.as_file(), access, old.as_ref());
        successor.as_file().sync_all()?;
        successor.persist(path).map(drop).map_err(io::Error::from)
    };
    write_and_rename().map_err(|source| match old {
        Some(_) => FileError::Replace { file: name(path), source },
        None => FileError::Create { file: name(path), source },
    })
}

/// Creates a folder and its missing parents, for the invoking user.
pub fn create_private_dir(path: &Path) -> Result<(), FileError> {
    fn create(path: &Path) -> io::Result<()> {
        if path.as_os_str().is_empty() || path.is_dir() {
            return Ok(());
        }
        path.parent().map_or(Ok(()), create)?;
        fs::create_dir(path)?;
        if let Some((uid, gid)) = invoking_user() {
            let _ = lchown(path, Some(uid), Some(gid));
        }
        Ok(())
    }
    let created = match is_standard_stream(path) {
        true => Err(io::Error::other("standard output cannot hold several files")),
        false => create(path),
    };
    created.map_err(|source| FileError::CreateFolder { folder: printable(path), source })
}

/// A folder that only we can enter, and that is removed when this is dropped.
pub fn temporary() -> Result<tempfile::TempDir, FileError> {
    let private = Permissions::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("observatory-")
        .permissions(private)
        .tempdir()
        .map_err(FileError::Temporary)
}
