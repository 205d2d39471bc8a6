//! Sandboxes that no runtime's name gives away: how to know one that is running, and what to call it.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use observatory_core::model::{Sandbox, Text};

use super::engines::short;

use crate::{
    host::{
        cgroup,
        process::{self, Process, Status},
    },
    rules::option_value,
};

/// A monitor opens its VM early, so that has a low number.
const SEARCHED_DESCRIPTORS: usize = 1024;

/// The nearest ancestor that has run a program. Those between are only copies of it.
fn launcher(process: &Process) -> Option<Process> {
    const MAX_GENERATIONS: usize = 16;
    let ancestors =
        std::iter::successors(Process::read(process.parent), |it| Process::read(it.parent));
    ancestors.take(MAX_GENERATIONS).find(|it| it.has_run_program)
}

pub(super) fn has_new_namespaces(process: &Process) -> bool {
    let differs = |kind, other| {
        let [own, others] = [process.pid, other].map(|pid| process::namespace(pid, kind));
        own.zip(others).is_some_and(|(own, others)| own != others)
    };
    // A launcher can move itself into a mount namespace, but only its children into a pid namespace.
    launcher(process).is_some_and(|it| {
        differs("pid", it.pid) && (differs("mnt", it.pid) || differs("mnt", it.parent))
    })
}

/// Whether it is another program than its launcher, with filters or namespaces which that lacks. A browser
/// or sshd confines copies of itself, which hold nobody else's code.
pub(super) fn is_newly_confined(process: &Process) -> bool {
    let Some(launcher) = process.has_run_program.then(|| launcher(process)).flatten() else {
        return false;
    };
    let filters = |pid| Status::read(pid).ok()?.numbers("Seccomp_filters").next();
    let program = |pid| fs::metadata(process::path(pid, "exe")).ok().map(|it| (it.dev(), it.ino()));
    let has_filters =
        || filters(process.pid).zip(filters(launcher.pid)).is_some_and(|(own, its)| own > its);
    program(process.pid) != program(launcher.pid) && (has_filters() || has_new_namespaces(process))
}

pub(super) fn has_vm(pid: u32) -> bool {
    let descriptors = || fs::read_dir(process::path(pid, "fd")).into_iter().flatten().flatten();
    let is_vm = |it: fs::DirEntry| {
        fs::read_link(it.path()).is_ok_and(|it| it == Path::new("anon_inode:kvm-vm"))
    };
    Path::new("/sys/class/misc/kvm").exists() && descriptors().take(SEARCHED_DESCRIPTORS).any(is_vm)
}

/// A service or a machine, as its manager knows it.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Unit {
    pub launcher: &'static str,
    pub name: Text,
}

impl Unit {
    pub(super) fn apply_to(self, sandbox: &mut Sandbox) {
        (sandbox.launcher, sandbox.name) = (Some(self.launcher.into()), Some(short(&self.name)));
    }

    /// The unit of which this process is the first that is confined. A launcher that a person starts
    /// is in some unit's cgroup too, so the process's parent decides.
    pub(super) fn of(pid: u32) -> Option<Self> {
        let parent = Process::read(Process::read(pid)?.parent)?;
        let memberships = cgroup::memberships(pid).ok()?;
        let names = Vec::from_iter(
            memberships.iter().flat_map(|it| it.path.iter().rev()).filter_map(|it| it.to_str()),
        );
        let between =
            |start, end| names.iter().find_map(|it| it.strip_prefix(start)?.strip_suffix(end));
        let unit =
            |launcher, name: &str| Some(Self { launcher, name: name.replace("\\x2d", "-").into() });
        match &parent.name[..] {
            b"systemd" => unit("systemd", names.iter().find(|it| it.ends_with(".service"))?),
            b"systemd-nspawn" => {
                let words = process::arguments(parent.pid);
                let given = ["machine", "M", "directory", "D"]
                    .iter()
                    .find_map(|it| option_value(&words, it));
                let given = given.map(|it| {
                    Text::from_bytes(process::file_name(it.strip_suffix(b"/").unwrap_or(it)))
                });
                unit("systemd-nspawn", between("machine-", ".scope").or(given.as_deref())?)
            }
            name if name.starts_with(b"lxc")
                || name.starts_with(b"[lxc")
                || process::command_line(parent.pid).starts_with(b"[lxc") =>
            {
                unit("lxc", between("lxc.payload.", "")?)
            }
            _ => None,
        }
    }
}
