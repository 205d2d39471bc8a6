//! Running processes, as /proc shows them. Any of them may be gone by the next read.
//!
//! A `task` is a thread's id, `self` or `thread-self`.

use std::{
    collections::BTreeMap,
    fmt::Display,
    fs, io,
    os::{fd::AsRawFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use observatory_core::model::Text;

pub(crate) struct Process {
    pub pid: u32,
    pub parent: u32,
    pub name: Vec<u8>,
    /// In clock ticks since boot. With the pid, it names a process for good.
    pub started: u64,
    /// Whether it has run a program since it was forked.
    pub has_run_program: bool,
}

pub(crate) struct Thread {
    pub tid: u32,
    pub name: Vec<u8>,
}

/// A file in a task's folder.
pub(crate) fn path(task: impl Display, name: impl Display) -> PathBuf {
    format!("/proc/{task}/{name}").into()
}

/// A path to the file behind one of our descriptors. It works for as long as the descriptor is open.
pub(crate) fn path_of(descriptor: &impl AsRawFd) -> PathBuf {
    path("self/fd", descriptor.as_raw_fd())
}

/// Whether /proc belongs to our pid namespace. If not, `/proc/N` is not the task that we know as N.
pub(crate) fn is_our_namespace() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link == Path::new(&std::process::id().to_string()))
}

fn numbered(folder: impl AsRef<Path>) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Every process but ourselves, by pid.
pub(crate) fn all() -> Result<BTreeMap<u32, Process>> {
    let own = std::process::id();
    ensure!(
        is_our_namespace(),
        "/proc belongs to another pid namespace; mount one for this namespace"
    );
    let others = numbered("/proc").filter(|&pid| pid != own).filter_map(Process::read);
    Ok(others.map(|process| (process.pid, process)).collect())
}

/// A task's `status` file.
pub(crate) struct Status(String);

impl Status {
    pub(crate) fn read(task: impl Display) -> io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&fs::read(path(task, "status"))?).into_owned()))
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    pub(crate) fn numbers(&self, name: &str) -> impl Iterator<Item = u32> {
        self.field(name).unwrap_or_default().split_whitespace().flat_map(str::parse)
    }

    pub(crate) fn capabilities(&self, name: &str) -> Option<u64> {
        u64::from_str_radix(self.field(name)?.trim(), 16).ok()
    }
}

/// The inode of one of a task's namespaces, such as `pid` or `mnt`.
pub(crate) fn namespace(task: impl Display, kind: &str) -> Option<u32> {
    fs::metadata(path(task, format_args!("ns/{kind}"))).ok()?.ino().try_into().ok()
}

/// The effective uid.
pub(crate) fn uid(pid: u32) -> Option<u32> {
    Status::read(pid).ok()?.numbers("Uid").nth(1)
}

pub(crate) fn working_folder(pid: u32) -> Option<PathBuf> {
    fs::read_link(path(pid, "cwd")).ok()
}

/// The label that AppArmor or SELinux gives a thread.
pub(crate) fn label(tid: u32) -> Option<Text> {
    let bytes = fs::read(path(tid, "attr/current")).ok()?;
    Some(Text::from_c_bytes(bytes.trim_ascii())).filter(|label| !label.is_empty())
}

/// Its arguments, each followed by a NUL. It is empty if the process has gone.
pub(crate) fn command_line(pid: u32) -> Vec<u8> {
    fs::read(path(pid, "cmdline")).unwrap_or_default()
}

pub(crate) fn arguments(pid: u32) -> Vec<Vec<u8>> {
    split_arguments(&command_line(pid))
}

/// An empty word may be an option's value, so it is kept. Those at the end are padding, left by a
/// program that has shortened its command line.
fn split_arguments(line: &[u8]) -> Vec<Vec<u8>> {
    let Some(last) = line.iter().rposition(|&byte| byte != 0) else { return Vec::new() };
    line[..=last].split(|&byte| byte == 0).map(<[u8]>::to_vec).collect()
}

/// A path without its folders.
pub(crate) fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

impl Process {
    pub(crate) fn read(pid: u32) -> Option<Self> {
        const PARENT: usize = 1;
        const FLAGS: usize = 6;
        const FORKED_WITH_NO_EXEC: u64 = 0x40;
        const STARTED: usize = 19;
        let stat = fs::read(path(pid, "stat")).ok()?;
        // The name may hold anything, brackets too.
        let open = stat.iter().position(|&byte| byte == b'(')?;
        let close = stat.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<&str> =
            str::from_utf8(&stat[close + 1..]).ok()?.split_whitespace().collect();
        Some(Self {
            pid,
            parent: fields.get(PARENT)?.parse().ok()?,
            name: stat.get(open + 1..close)?.to_vec(),
            started: fields.get(STARTED)?.parse().ok()?,
            has_run_program: fields.get(FLAGS)?.parse::<u64>().ok()? & FORKED_WITH_NO_EXEC == 0,
        })
    }

    pub(crate) fn threads(&self) -> Vec<Thread> {
        let read = |tid| {
            let mut name = fs::read(path(self.pid, format_args!("task/{tid}/comm"))).ok()?;
            name.pop();
            Some(Thread { tid, name })
        };
        numbered(path(self.pid, "task")).filter_map(read).collect()
    }
}

/// How long this process's BPF programs have run. `None` unless the kernel keeps that, which it does
/// while kernel.bpf_stats_enabled is 1.
pub fn bpf_run_time() -> Option<Duration> {
    let of_program = |entry: fs::DirEntry| {
        let info = fs::read_to_string(entry.path()).ok()?;
        let field = |name| {
            info.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok())
        };
        field("prog_id:").zip(field("run_time_ns:"))
    };
    // A program may have several descriptors.
    let programs = BTreeMap::from_iter(
        fs::read_dir(path("self", "fdinfo")).ok()?.flatten().filter_map(of_program),
    );
    Some(Duration::from_nanos(programs.values().sum())).filter(|it| !it.is_zero())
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
