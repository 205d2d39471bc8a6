//! Finds a file under a task's root, where no link may lead out.
//!
//! `openat2` does this in one call, but systemd refuses that call to any service with `DynamicUser`.

use std::{
    ffi::OsString,
    fs::File,
    path::{Component, Path},
};

use nix::{
    errno::Errno,
    fcntl::{OFlag, openat, readlinkat},
    sys::{
        stat::{Mode, fstat},
        statfs::{PROC_SUPER_MAGIC, fstatfs},
    },
};

/// As in the kernel.
const MAX_LINKS: usize = 40;
/// Each folder on the way holds a descriptor, and a sandbox chooses how deep its links lead.
const MAX_DEPTH: usize = 32;

/// A handle on the file, which is not opened.
pub(crate) fn find(root: &File, path: &Path) -> nix::Result<File> {
    // `..` goes back along this trail, since the kernel's would follow a folder that was moved out.
    let mut trail: Vec<File> = Vec::new();
    let (mut ahead, mut links) = (Vec::from_iter(steps(path)), 0);
    while let Some(step) = ahead.pop() {
        let name = match step {
            Step::Root => {
                trail.clear();
                continue;
            }
            Step::Up => {
                trail.pop();
                continue;
            }
            Step::Down(name) => name,
        };
        let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let file = openat(trail.last().unwrap_or(root), &*name, flags, Mode::empty())?;
        if fstat(&file)?.st_mode & libc::S_IFMT != libc::S_IFLNK {
            trail.push(file.into());
        } else if fstatfs(&file)?.filesystem_type() == PROC_SUPER_MAGIC {
            // The text of a link in /proc does not say where it leads.
            return Err(Errno::ELOOP);
        } else {
            links += 1;
            ahead.extend(steps(readlinkat(&file, "")?.as_ref()));
        }
        if links > MAX_LINKS || trail.len() > MAX_DEPTH {
            return Err(Errno::ELOOP);
        }
    }
    trail.pop().map_or_else(|| root.try_clone().map_err(|_| Errno::EMFILE), Ok)
}

enum Step {
    Root,
    Up,
    Down(OsString),
}

/// The last step first.
fn steps(path: &Path) -> impl Iterator<Item = Step> {
    path.components().rev().filter_map(|component| match component {
        Component::RootDir => Some(Step::Root),
        Component::ParentDir => Some(Step::Up),
        Component::Normal(name) => Some(Step::Down(name.to_owned())),
        Component::CurDir | Component::Prefix(_) => None,
    })
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use nix::fcntl::{OpenHow, ResolveFlag, openat2};

    use super::*;

    #[test]
    fn every_path_leads_where_the_kernel_says() {
        let folder = tempfile::tempdir().unwrap();
        let at = |path: &str| folder.path().join(path);
        fs::create_dir_all(at("root/run/deep")).unwrap();
        for file in ["outside", "root/run/file"] {
            fs::write(at(file), "").unwrap();
        }
        let links = [
            ("absolute", "/run"),
            ("run/deep/up", "../../../../run/./file"),
            ("out", "../outside"),
            ("host", "/etc"),
            ("deep", "absolute/deep"),
            ("loop", "loop"),
        ];
        for (link, target) in links {
            symlink(target, at("root").join(link)).unwrap();
        }
        let root = File::open(at("root")).unwrap();
        let how = OpenHow::new().flags(OFlag::O_PATH).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        let others = ["/", "/..", "/absolute/file", "/deep/../file", "/run/file/x", "/none"];
        for path in links.map(|(link, _)| link).into_iter().chain(others) {
            // The kernel gives up if anything on the host is mounted or renamed meanwhile.
            let mut attempts = std::iter::repeat_with(|| openat2(&root, path, how));
            let kernels = attempts.find(|it| !matches!(it, Err(Errno::EAGAIN))).unwrap();
            let [kernels, ours] = [kernels.map(File::from), find(&root, path.as_ref())];
            let inode = |file: File| fstat(file).unwrap().st_ino;
            assert_eq!(ours.map(inode), kernels.map(inode), "{path}");
        }
    }
}
