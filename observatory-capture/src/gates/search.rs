//! Goes through all the files in a task's view, for what could be anywhere: a setuid program, or a device node.

use std::{
    collections::{HashSet, VecDeque},
    fs::{self, File, FileType},
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::sys::statvfs::{FsFlags, fstatvfs};

use super::{host_mounts, root};
use crate::host::{mounts::Mount, process};

/// The longest that one look may search. Other sandboxes wait for their own look meanwhile.
pub(super) const TIME_LIMIT: Duration = Duration::from_millis(500);
/// What a look gets when the budget is spent. It is enough for the usual folders, or a small image.
const LEAST_TIME: Duration = Duration::from_millis(5);
/// The most time that a budget saves up.
const BURST: Duration = Duration::from_secs(5);
/// A budget grows by one second in this many.
const SHARE: u32 = 100;
/// Most images that have a setuid program have one here.
const USUAL_FOLDERS: [&str; 2] = ["/usr/bin", "/bin"];
const MAX_NODES: usize = 4096;

/// The time that a recorder may spend on searches, so that a host full of large images keeps it neither
/// busy nor from the other gates.
pub(super) struct Budget {
    left: Duration,
    at: Instant,
}

impl Budget {
    pub(super) fn new(now: Instant) -> Self {
        Self { left: BURST, at: now }
    }

    /// How long the next look may search.
    pub(super) fn allowance(&mut self, now: Instant) -> Duration {
        *self = Self { left: BURST.min(self.left + (now - self.at) / SHARE), at: now };
        self.left.clamp(LEAST_TIME, TIME_LIMIT)
    }

    pub(super) fn spend(&mut self, time: Duration) {
        self.left = self.left.saturating_sub(time);
    }
}

/// Whether a program in the view is setuid to `root_uid`, or has file capabilities. `None` if none was
/// found, but not all could be searched.
pub(super) fn has_setuid(
    root: &File,
    mounts: &[Mount],
    root_uid: Option<u64>,
    time: &mut Duration,
) -> Option<bool> {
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
    let is_harmless = |file: &File| has_flag(file, FsFlags::ST_NOSUID);
    search(root, mounts, &searched, time, is_harmless, |kind, _, own| kind.is_file() && grants(own))
}

/// The path in the view of each device node, and whether that is all of them.
pub(super) fn nodes(root: &File, mounts: &[Mount], time: &mut Duration) -> (Vec<PathBuf>, bool) {
    let (mut nodes, searched) =
        (Vec::new(), Vec::from_iter(mounts.iter().filter(|mount| !mount.is_nodev)));
    // Only root could have put a node among the host's programs, of which there may be a million.
    let of_host = host_mounts::program_folders();
    let is_harmless = |file: &File| {
        has_flag(file, FsFlags::ST_NODEV)
            || file.metadata().is_ok_and(|facts| of_host.contains(&(facts.dev(), facts.ino())))
    };
    let is_cut = search(root, mounts, &searched, time, is_harmless, |kind, inside, _| {
        nodes.extend((kind.is_char_device() || kind.is_block_device()).then(|| inside.to_owned()));
        nodes.len() == MAX_NODES
    });
    (nodes, is_cut == Some(false))
}

fn has_flag(file: &File, flag: FsFlags) -> bool {
    fstatvfs(file).is_ok_and(|mount| mount.flags().contains(flag))
}

/// As [`walk`], for no longer than `time`, from which it takes what it has used.
fn search(
    root: &File,
    mounts: &[Mount],
    searched: &[&Mount],
    time: &mut Duration,
    is_harmless: impl Fn(&File) -> bool,
    stops: impl FnMut(FileType, &Path, &Path) -> bool,
) -> Option<bool> {
    let deadline = Instant::now() + (*time).max(LEAST_TIME);
    let found = walk(root, mounts, searched, deadline, is_harmless, stops);
    *time = deadline.saturating_duration_since(Instant::now());
    found
}

/// Whether `stops` holds for a file, which it gets by its type, its path in the view and a path of ours.
/// A harmless folder is left out. `None` if it held for none, but not all were seen.
fn walk(
    root: &File,
    mounts: &[Mount],
    searched: &[&Mount],
    deadline: Instant,
    is_harmless: impl Fn(&File) -> bool,
    mut stops: impl FnMut(FileType, &Path, &Path) -> bool,
) -> Option<bool> {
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
        if is_harmless(&found) || !seen.insert(path.clone()) {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_allows_a_burst_and_then_its_share() {
        let start = Instant::now();
        let mut budget = Budget::new(start);
        let mut spend_all = |now| {
            let time = budget.allowance(now);
            budget.spend(time);
            time.as_millis()
        };
        let burst = [(); 12].map(|()| spend_all(start));
        assert_eq!(burst, [500, 500, 500, 500, 500, 500, 500, 500, 500, 500, 5, 5]);
        assert_eq!(spend_all(start + Duration::from_secs(10)), 100);
    }
}
