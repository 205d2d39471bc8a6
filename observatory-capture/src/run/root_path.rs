//! Follows a guest's path through the symlinks of its root, without ever leaving that root.

use std::{
    ffi::OsString,
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

pub(crate) const HOST_NAME: &str = "sandbox";
/// The kernel's own limit.
const MAX_SYMLINKS: u32 = 40;

/// Where a guest's path is on the host.
pub(crate) struct Resolved {
    /// Below the root, with no symlink in it. It need not exist.
    pub path: PathBuf,
    /// A symlink on the way climbed above the root.
    pub leads_out: bool,
}

/// As the guest's kernel would: an absolute symlink starts again at `root`, and `..` stops there.
pub(crate) fn resolve(root: &Path, path: &Path) -> io::Result<Resolved> {
    let mut found = Resolved { path: root.to_owned(), leads_out: false };
    // The parts that are left, last first.
    let mut left = Vec::from_iter(parts(path));
    let mut symlinks = 0;
    while let Some(part) = left.pop() {
        if part == ".." {
            match found.path == root {
                true => found.leads_out = true,
                false => drop(found.path.pop()),
            }
            continue;
        }
        found.path.push(part);
        match fs::symlink_metadata(&found.path) {
            Ok(file) if file.is_symlink() => {
                symlinks += 1;
                if symlinks > MAX_SYMLINKS {
                    return Err(io::Error::from_raw_os_error(libc::ELOOP));
                }
                let target = fs::read_link(&found.path)?;
                match target.is_absolute() {
                    true => root.clone_into(&mut found.path),
                    false => drop(found.path.pop()),
                }
                left.extend(parts(&target));
            }
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(found)
}

/// As an engine does for a folder that the image lacks. Returns its path on the host.
pub(crate) fn create_folder(root: &Path, folder: &Path) -> io::Result<PathBuf> {
    let folder = resolve(root, folder)?.path;
    let missing = Vec::from_iter(folder.ancestors().take_while(|path| !path.exists()));
    fs::create_dir_all(&folder)?;
    missing.iter().try_for_each(|path| fs::set_permissions(path, Permissions::from_mode(0o755)))?;
    Ok(folder)
}

/// Writes the files by which the guest finds itself and `localhost`. An image leaves them to its engine.
pub(crate) fn name_the_guest(root: &Path) -> io::Result<()> {
    let etc = create_folder(root, "/etc".as_ref())?;
    let hosts =
        format!("127.0.0.1 localhost\n127.0.0.1 {HOST_NAME}\n::1 localhost ip6-localhost\n");
    for (file, text) in
        [(etc.join("hosts"), hosts), (etc.join("hostname"), format!("{HOST_NAME}\n"))]
    {
        // What is there may be a link to a file of the host.
        if file.symlink_metadata().is_ok() {
            fs::remove_file(&file)?;
        }
        fs::write(&file, text)?;
        fs::set_permissions(&file, Permissions::from_mode(0o644))?;
    }
    Ok(())
}

fn parts(path: &Path) -> impl Iterator<Item = OsString> {
    let parts = path.components().rev();
    parts
        .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir))
        .map(|part| part.as_os_str().to_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_symlink_leaves_the_root() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        fs::create_dir(root.join("run")).unwrap();
        for (name, target) in [("in", "/run"), ("out", "/etc"), ("up", "../../run"), ("on", "on")] {
            symlink(target, root.join(name)).unwrap();
        }
        let cases = [("/in/a", "run/a", false), ("out/a", "etc/a", false), ("up/a", "run/a", true)];
        for (path, inside, leads_out) in cases {
            let found = resolve(root, path.as_ref()).unwrap();
            assert_eq!((found.path, found.leads_out), (root.join(inside), leads_out));
        }
        assert!(resolve(root, "on/a".as_ref()).is_err());
    }
}
