//! Mounts: a task's table of them, and ones that only we can see.

use std::{
    collections::BTreeSet,
    fmt::Display,
    fs::File,
    io::{self, Read},
    os::fd::OwnedFd,
    path::PathBuf,
};

use observatory_core::model::Text;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use super::process;

/// The longest mount table that is read. If a sandbox makes a longer one, its mounts are unknown.
const MAX_BYTES: u64 = 4 << 20;

pub(crate) struct Mount {
    pub id: u64,
    /// That of its file system, as `major:minor`.
    pub device: String,
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub is_nodev: bool,
    pub is_nosuid: bool,
    pub is_read_only: bool,
    /// The file system's own options, among which a cgroup v1 names its controllers.
    pub options: String,
}

impl Mount {
    /// Whether it holds ordinary files, and a look inside starts no helper and mounts nothing.
    pub(crate) fn is_plain(&self) -> bool {
        const OTHERS: [&str; 14] = [
            "autofs",
            "binfmt_misc",
            "bpf",
            "cgroup",
            "cgroup2",
            "debugfs",
            "devpts",
            "fuse",
            "mqueue",
            "nsfs",
            "proc",
            "securityfs",
            "sysfs",
            "tracefs",
        ];
        !OTHERS.contains(&self.kind.as_str())
    }
}

/// `task` is a thread's id, `self` or `thread-self`.
pub(crate) fn of(task: impl Display) -> Option<Vec<Mount>> {
    let mut bytes = Vec::new();
    let file = File::open(process::path(task, "mountinfo")).ok()?;
    let length = file.take(MAX_BYTES).read_to_end(&mut bytes).ok()?;
    let mounts = || String::from_utf8_lossy(&bytes).lines().filter_map(parse).collect();
    ((length as u64) < MAX_BYTES).then(mounts)
}

pub(crate) fn parse(line: &str) -> Option<Mount> {
    let (mount, file_system) = line.split_once(" - ")?;
    let (mut mount, mut file_system) = (mount.split(' '), file_system.split(' '));
    let (id, device) = (mount.next()?.parse().ok()?, mount.nth(1)?.to_owned());
    let path = |field: &str| {
        let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
        PathBuf::from(escapes.iter().fold(field.to_owned(), |it, (from, to)| it.replace(from, to)))
    };
    let (root, point, flags) = (path(mount.next()?), path(mount.next()?), mount.next()?);
    let has = |flag| flags.split(',').any(|it| it == flag);
    let (kind, options) = (file_system.next()?, file_system.nth(1)?);
    Some(Mount {
        id,
        device,
        is_read_only: has("ro") || options.split(',').any(|it| it == "ro"),
        root,
        point,
        is_nodev: has("nodev"),
        is_nosuid: has("nosuid"),
        // The subtype of `fuse.sshfs` is whatever the mounter chose.
        kind: kind.split('.').next()?.to_owned(),
        options: options.to_owned(),
    })
}

pub(crate) fn types(mounts: &[Mount]) -> BTreeSet<Text> {
    mounts.iter().map(|mount| mount.kind.as_str().into()).collect()
}

/// The root of a file system, in a mount that appears in no namespace and goes with the descriptor.
pub(crate) fn detached(file_system: &str) -> io::Result<OwnedFd> {
    let context = fsopen(file_system, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}
