//! Looks for a program by which a task could gain capabilities.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, Instant},
};

use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::root;
use crate::host::{mounts::Mount, process};

/// Other sandboxes wait for their own look meanwhile.
const TIME_LIMIT: Duration = Duration::from_millis(500);
/// Most images that have such a program have one here.
const USUAL_FOLDERS: [&str; 2] = ["/usr/bin", "/bin"];

/// Whether a program in the view is setuid to `root_uid`, or has file capabilities. `None` if none was
/// found, but not all could be searched.
pub(crate) fn is_in_view(root: &File, mounts: &[Mount], root_uid: Option<u64>) -> Option<bool> {
    let deadline = Instant::now() + TIME_LIMIT;
    let points = HashSet::<&Path>::from_iter(mounts.iter().map(|mount| &*mount.point));
    let searched = mounts.iter().filter(|mount| mount.is_plain() && !mount.is_nosuid);
    // A task that has changed its root may have no mount there.
    let starts =
        USUAL_FOLDERS.iter().chain(&["/"]).map(Path::new).chain(searched.map(|it| &*it.point));
    let mut queue = VecDeque::from_iter(starts.map(Path::to_owned));
    let grants = |path: &Path, facts: &fs::Metadata| {
        let has_capabilities =
            || rustix::fs::getxattr(path, "security.capability", &mut [0_u8; 0]).is_ok();
        facts.is_file()
            && facts.mode() & 0o111 != 0
            && (facts.mode() & libc::S_ISUID != 0 && Some(facts.uid().into()) == root_uid
                || has_capabilities())
    };
    let mut is_whole = mounts.iter().all(|mount| mount.is_nosuid || mount.kind != "fuse");
    let mut seen = HashSet::new();
    while let Some(path) = queue.pop_front() {
        let Ok(found) = root::find(root, &path) else {
            is_whole &= USUAL_FOLDERS.iter().any(|usual| path == Path::new(usual));
            continue;
        };
        let (own, facts) = (process::path_of(&found), found.metadata().ok()?);
        if fstatvfs(&found).ok()?.flags().contains(FsFlags::ST_NOSUID) || !seen.insert(path.clone())
        {
            continue;
        }
        if !facts.is_dir() {
            if grants(&own, &facts) {
                return Some(true);
            }
            continue;
        }
        let entries = fs::read_dir(own);
        is_whole &= entries.is_ok();
        for entry in entries.into_iter().flatten().flatten() {
            let inside = path.join(entry.file_name());
            if Instant::now() > deadline {
                return None;
            }
            match (!points.contains(&*inside)).then(|| entry.metadata()) {
                Some(Ok(facts)) if facts.is_dir() => queue.push_back(inside),
                Some(Ok(facts)) if grants(&entry.path(), &facts) => return Some(true),
                _ => {}
            }
        }
    }
    is_whole.then_some(false)
}
