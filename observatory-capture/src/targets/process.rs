//! Running processes, as /proc shows them. Any of them may be gone by the next read.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

use crate::{mounts, procfs};

pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub name: Vec<u8>,
    /// In clock ticks since boot. With the pid, it names a process for good.
    pub started: u64,
}

pub struct Thread {
    pub tid: u32,
    pub name: Vec<u8>,
}

fn numbered(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Every process but ourselves, by pid.
pub fn all() -> Result<BTreeMap<u32, Process>> {
    let own = std::process::id();
    ensure!(
        procfs::is_ours(),
        "/proc belongs to another pid namespace; mount one for this namespace"
    );
    Ok(numbered("/proc")
        .filter(|&pid| pid != own)
        .filter_map(Process::read)
        .map(|process| (process.pid, process))
        .collect())
}

/// A line of a task's `status` file.
pub fn status(id: u32, field: &str) -> Option<u32> {
    let bytes = fs::read(format!("/proc/{id}/status")).ok()?;
    String::from_utf8_lossy(&bytes)
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.trim().parse().ok())
}

pub fn pid_namespace(pid: u32) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{pid}/ns/pid")).ok()?.ino())
}

pub fn mount_namespace(pid: u32) -> Option<u64> {
    Some(fs::metadata(format!("/proc/{pid}/ns/mnt")).ok()?.ino())
}

/// The effective uid.
pub fn uid(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    ids.split_whitespace().nth(1)?.parse().ok()
}

pub fn working_folder(pid: u32) -> Option<PathBuf> {
    fs::read_link(format!("/proc/{pid}/cwd")).ok()
}

/// The name of a process's cgroup v2. Unlike [`cgroup`], it is cheap enough to ask of every process.
pub fn cgroup_name(pid: u32) -> Option<String> {
    let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    groups.lines().find_map(|line| line.strip_prefix("0::/")).map(String::from)
}

pub fn arguments(pid: u32) -> Vec<Vec<u8>> {
    let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    split_arguments(&line)
}

/// An empty word may be an option's value, so it is kept. Those at the end are padding, left by a
/// program that has shortened its command line.
fn split_arguments(line: &[u8]) -> Vec<Vec<u8>> {
    let Some(last) = line.iter().rposition(|&byte| byte != 0) else { return Vec::new() };
    line[..=last].split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}

/// A path without its folders.
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// The folder of a process's cgroup v2.
pub fn cgroup(pid: u32) -> Option<PathBuf> {
    Some(cgroup_root()?.join(cgroup_name(pid)?))
}

/// Where cgroup v2 is mounted.
pub fn cgroup_root() -> Option<PathBuf> {
    let mut mounts = mounts::of("self")?.into_iter();
    mounts.find(|mount| mount.kind == "cgroup2").map(|mount| mount.point)
}

/// The processes in a cgroup and in those below it.
pub fn in_cgroup(folder: &Path) -> Vec<u32> {
    let own = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    let below =
        fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir());
    own.lines()
        .filter_map(|line| line.parse().ok())
        .chain(below.flat_map(|entry| in_cgroup(&entry.path())))
        .collect()
}

impl Process {
    pub fn read(pid: u32) -> Option<Self> {
        const PARENT: usize = 1;
        const STARTED: usize = 19;
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name may hold anything, brackets too.
        let (open, close) = (
            stat.iter().position(|&byte| byte == b'(')?,
            stat.iter().rposition(|&byte| byte == b')')?,
        );
        let fields: Vec<&str> =
            str::from_utf8(&stat[close + 1..]).ok()?.split_whitespace().collect();
        Some(Self {
            pid,
            parent: fields.get(PARENT)?.parse().ok()?,
            name: stat.get(open + 1..close)?.to_vec(),
            started: fields.get(STARTED)?.parse().ok()?,
        })
    }

    pub fn threads(&self) -> Vec<Thread> {
        let read = |tid| {
            let mut name = fs::read(format!("/proc/{}/task/{tid}/comm", self.pid)).ok()?;
            name.pop();
            Some(Thread { tid, name })
        };
        numbered(format!("/proc/{}/task", self.pid)).filter_map(read).collect()
    }

    pub fn arguments(&self) -> Vec<Vec<u8>> {
        arguments(self.pid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_argument_keeps_its_place() {
        assert_eq!(
            split_arguments(b"runc\0--log\0\0run\0\0\0"),
            [&b"runc"[..], b"--log", b"", b"run"]
        );
        assert!(split_arguments(b"").is_empty());
    }
}
