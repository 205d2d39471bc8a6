//! Finds the host's sensitive folders among a sandbox's mounts, by comparing inodes. A mount's name,
//! and the path that it says it comes from, tell nothing.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::sys::statvfs::{FsFlags, fstatvfs};
use observatory_core::model::HostMount;
use observatory_support::files::printable;

use super::root;
use crate::host::{mounts::Mount, view};

/// These hold credentials, or other sandboxes' files, so reading them is a risk already. So is reading
/// each folder in /home.
const SECRET: [&str; 16] = [
    "/",
    "/dev",
    "/etc",
    "/etc/kubernetes",
    "/etc/ssh",
    "/home",
    "/proc",
    "/root",
    "/root/.ssh",
    "/run",
    "/var",
    "/var/lib",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/kubelet",
];
/// The host runs what is in these, so writing to them is a risk.
const TRUSTED: [&str; 14] = [
    "/bin",
    "/boot",
    "/etc/cron.d",
    "/etc/systemd",
    "/etc/systemd/system",
    "/lib",
    "/lib/modules",
    "/sbin",
    "/usr",
    "/usr/bin",
    "/usr/lib",
    "/usr/local",
    "/usr/local/bin",
    "/var/spool/cron",
];
const MAX_HOMES: usize = 256;
/// A sandbox can mount one folder any number of times.
const MAX_FOUND: usize = 32;

/// Whether writing at this path of the host could change what the host runs or trusts.
pub(crate) fn is_system_path(path: &Path) -> bool {
    /// People keep their own work below these.
    const SHARED: [&str; 5] = ["/", "/home", "/root", "/var", "/var/lib"];
    let Ok(path) = path.canonicalize() else { return false };
    let inode = |path: &Path| path.metadata().ok().map(|facts| (facts.dev(), facts.ino()));
    let is = |path: &Path, folder: &str| {
        inode(path).is_some_and(|it| Some(it) == inode(folder.as_ref()))
    };
    let holds = |folder: &&str| match SHARED.contains(folder) {
        true => is(&path, folder),
        false => path.ancestors().any(|above| is(above, folder)),
    };
    SECRET.iter().chain(&TRUSTED).chain(&["/sys", "/var/spool"]).any(holds)
        || path.parent().is_some_and(|above| is(above, "/home"))
        || path.iter().any(|name| name == ".ssh")
}

/// The device and inode of each folder that holds the host's programs.
pub(super) fn program_folders() -> HashSet<(u64, u64)> {
    let facts = TRUSTED.iter().filter_map(|folder| view::path(folder).metadata().ok());
    facts.map(|facts| (facts.dev(), facts.ino())).collect()
}

pub(super) fn find(root: &File, mounts: &[Mount]) -> BTreeSet<HostMount> {
    let homes = fs::read_dir(view::path("/home")).into_iter().flatten().flatten().take(MAX_HOMES);
    let homes = homes.map(|entry| Path::new("/home").join(entry.file_name()));
    let secret = SECRET.iter().map(PathBuf::from).chain(homes).map(|folder| (folder, true));
    let folders = TRUSTED.iter().map(|folder| (folder.into(), false)).chain(secret);
    let by_inode = HashMap::<_, _>::from_iter(folders.filter_map(|(folder, is_secret)| {
        let facts = view::path(&folder).metadata().ok()?;
        Some(((facts.dev(), facts.ino()), (folder, is_secret)))
    }));
    let of_host = |Mount { point, .. }: &Mount| {
        let file = root::find(root, point).ok()?;
        let facts = file.metadata().ok()?;
        let (folder, is_secret) = by_inode.get(&(facts.dev(), facts.ino()))?;
        let is_writable = !fstatvfs(&file).ok()?.flags().contains(FsFlags::ST_RDONLY);
        let mount = HostMount { folder: printable(folder), at: printable(point), is_writable };
        (is_writable || *is_secret).then_some(mount)
    };
    let mut found = Vec::from_iter(
        mounts.iter().filter(|it| it.is_plain() || it.kind == "proc").filter_map(of_host),
    );
    found.sort_by_key(|mount| !mount.is_writable);
    found.into_iter().take(MAX_FOUND).collect()
}
