//! Goes through all the files in a task's view, for what could be anywhere: a setuid program, or a device node.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File, FileType},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::root;
use crate::host::{mounts::Mount, process};

/// Other sandboxes wait for their own look meanwhile.
const TIME_LIMIT: Duration = Duration::from_millis(500);
/// Most images that have a setuid program have one here.
const USUAL_FOLDERS: [&str; 2] = ["/usr/bin", "/bin"];
const MAX_NODES: usize = 4096;

/// Whether a program in the view is setuid to `root_uid`, or has file capabilities. `None` if none was
/// found, but not all could be searched.
pub(super) fn has_setuid(root: &File, mounts: &[Mount], root_uid: Option<u64>) -> Option<bool> {
    let grants = |path: &Path| {
        let has_capabilities =
            || rustix::fs::getxattr(path, "security.capability", &mut [0_u8; 0]).is_ok();
        path.metadata().is_ok_and(|facts| {
            facts.mode() & 0o111 != 0
                && (facts.mode() & libc::S_ISUID != 0 && Some(facts.uid().into()) == root_uid
                    || has_capabilities())
        })
    };
    let searched = Vec::from_iter(mounts.iter().filter(|mount| !mount.is_nosuid));
    search(root, mounts, &searched, FsFlags::ST_NOSUID, |kind, _, own| {
        kind.is_file() && grants(own)
    })
}

/// The path in the view of each device node, and whether that is all of them.
pub(super) fn nodes(root: &File, mounts: &[Mount]) -> (Vec<PathBuf>, bool) {
    let (mut nodes, searched) =
        (Vec::new(), Vec::from_iter(mounts.iter().filter(|mount| !mount.is_nodev)));
    let is_cut = search(root, mounts, &searched, FsFlags::ST_NODEV, |kind, inside, _| {
        nodes.extend((kind.is_char_device() || kind.is_block_device()).then(|| inside.to_owned()));
        nodes.len() == MAX_NODES
    });
    (nodes, is_cut == Some(false))
}

/// Whether `stops` holds for a file, which it gets by its type, its path in the view and a path of ours.
/// A mount with the flag `harmless` is left out. `None` if it held for none, but not all were seen.
fn search(
    root: &File,
    mounts: &[Mount],
    searched: &[&Mount],
    harmless: FsFlags,
    mut stops: impl FnMut(FileType, &Path, &Path) -> bool,
) -> Option<bool> {
    let deadline = Instant::now() + TIME_LIMIT;
    let points = HashSet::<&Path>::from_iter(mounts.iter().map(|mount| &*mount.point));
    let plain = searched.iter().filter(|mount| mount.is_plain()).map(|it| &*it.point);
    // A task that has changed its root may have no mount there.
    let starts = USUAL_FOLDERS.iter().chain(&["/"]).map(Path::new).chain(plain);
    let mut queue = VecDeque::from_iter(starts.map(Path::to_owned));
    let mut is_whole = searched.iter().all(|mount| mount.kind != "fuse");
    let mut seen = HashSet::new();
    while let Some(path) = queue.pop_front() {
        let Ok(found) = root::find(root, &path) else {
            is_whole &= USUAL_FOLDERS.iter().any(|usual| path == Path::new(usual));
            continue;
        };
        let (own, kind) = (process::path_of(&found), found.metadata().ok()?.file_type());
        if fstatvfs(&found).ok()?.flags().contains(harmless) || !seen.insert(path.clone()) {
            continue;
        }
        if !kind.is_dir() {
            if stops(kind, &path, &own) {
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
            match (!points.contains(&*inside)).then(|| entry.file_type()) {
                Some(Ok(kind)) if kind.is_dir() => queue.push_back(inside),
                Some(Ok(kind)) if stops(kind, &inside, &entry.path()) => return Some(true),
                _ => {}
            }
        }
    }
    is_whole.then_some(false)
}
