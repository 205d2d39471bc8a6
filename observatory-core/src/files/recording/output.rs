//! Creates output files and folders safely, as root, for the person who asked for them.

use std::{
    env,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};

/// The uid and gid of the user who ran sudo.
fn invoking_user() -> Option<(u32, u32)> {
    let id = |name| env::var(name).ok()?.parse().ok();
    nix::unistd::geteuid().is_root().then_some(()).and(id("SUDO_UID").zip(id("SUDO_GID")))
}

/// Creates or empties a file, with mode 0600, for the invoking user, and never through a link.
pub fn create_private(path: &Path) -> Result<File> {
    open_private(path, false)
}

pub(super) fn append_private(path: &Path) -> Result<File> {
    open_private(path, true)
}

fn open_private(path: &Path, append: bool) -> Result<File> {
    let shown = path.display();
    let cannot_write = || format!("cannot write {shown} (choose another path with -o)");
    let opened = File::options()
        .write(true)
        .append(append)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW)
        .open(path);
    let file = match opened {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => {
            bail!("{shown} is a symbolic link; name the real file, or remove the link")
        }
        other => other.with_context(cannot_write)?,
    };
    let metadata = file.metadata().with_context(cannot_write)?;
    // A device or a pipe is written as it is.
    if metadata.is_file() {
        ensure!(
            metadata.nlink() == 1,
            "{shown} has other hard links; remove it, or choose another path"
        );
        if !append {
            file.set_len(0).with_context(cannot_write)?;
        }
        // Some file systems have no owners or modes, which is no reason to lose a recording.
        let _ = file.set_permissions(Permissions::from_mode(0o600));
        if let Some((uid, gid)) = invoking_user() {
            let _ = fchown(&file, Some(uid), Some(gid));
        }
    }
    Ok(file)
}

/// Creates a folder and its missing parents, for the invoking user.
pub fn create_private_dir(path: &Path) -> Result<()> {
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
    create(path).with_context(|| {
        format!("cannot create the folder {} (choose another with -o)", path.display())
    })
}
