//! The cgroups that a task is in, and where their folders are, under cgroup v1 and v2.

use std::{
    ffi::OsStr,
    fmt::Display,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    mounts::{self, Mount},
    process,
};

/// A task's place in one hierarchy.
pub(crate) struct Membership {
    /// With commas between them. The one hierarchy of cgroup v2 lists none.
    controllers: String,
    /// From the root of the hierarchy, with no leading slash.
    pub path: PathBuf,
}

impl Membership {
    pub(crate) fn is_v2(&self) -> bool {
        self.controllers.is_empty()
    }

    pub(crate) fn has_v1_controller(&self, controller: &str) -> bool {
        lists(&self.controllers, controller)
    }

    /// Whether this is a mount of its hierarchy.
    pub(crate) fn is_under(&self, mount: &Mount) -> bool {
        match self.controllers.split(',').next() {
            Some("") | None => mount.kind == "cgroup2",
            Some(first) => mount.kind == "cgroup" && lists(&mount.options, first),
        }
    }
}

fn lists(list: &str, word: &str) -> bool {
    list.split([',', ' ', '\n']).any(|listed| listed == word)
}

pub(crate) fn memberships(task: impl Display) -> io::Result<Vec<Membership>> {
    fs::read(process::path(task, "cgroup")).map(|table| parse(&table))
}

/// Each line is like `3:cpu,cpuacct:/a/b`.
pub(crate) fn parse(table: &[u8]) -> Vec<Membership> {
    let membership = |line: &[u8]| {
        let mut fields = line.splitn(3, |&byte| byte == b':').skip(1);
        let controllers = String::from_utf8_lossy(fields.next()?).into_owned();
        let path = OsStr::from_bytes(fields.next()?.strip_prefix(b"/")?).into();
        Some(Membership { controllers, path })
    };
    table.split(|&byte| byte == b'\n').filter_map(membership).collect()
}

/// The path of a process's cgroup v2. Unlike [`v2_folder`], it is cheap enough to ask of every process.
pub(crate) fn v2_path(pid: u32) -> Option<PathBuf> {
    Some(memberships(pid).ok()?.into_iter().find(Membership::is_v2)?.path)
}

pub(crate) fn v2_folder(pid: u32) -> Option<PathBuf> {
    Some(v2_root()?.join(v2_path(pid)?))
}

/// Where cgroup v2 is mounted.
pub(crate) fn v2_root() -> Option<PathBuf> {
    mounts::of("self")?.into_iter().find(|mount| mount.kind == "cgroup2").map(|mount| mount.point)
}

/// Where the hierarchy that has this controller is mounted, under cgroup v1 or v2.
pub(crate) fn root_with(controller: &str) -> Option<PathBuf> {
    let has_it = |mount: &Mount| match mount.kind.as_str() {
        "cgroup" => lists(&mount.options, controller),
        "cgroup2" => fs::read_to_string(mount.point.join("cgroup.subtree_control"))
            .is_ok_and(|enabled| lists(&enabled, controller)),
        _ => false,
    };
    mounts::of("thread-self")?.into_iter().find(has_it).map(|mount| mount.point)
}

/// The processes in a cgroup and in those below it.
pub(crate) fn processes(folder: &Path) -> Vec<u32> {
    let own = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let below = entries.map(|entry| entry.path()).filter(|path| path.is_dir());
    own.lines().flat_map(str::parse).chain(below.flat_map(|path| processes(&path))).collect()
}
