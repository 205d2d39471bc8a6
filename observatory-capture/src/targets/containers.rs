//! Containers that an OCI runtime has started, from the state that it keeps. Once runc has gone, no
//! process says whose container this is.

use std::{
    collections::HashMap,
    fs,
    hash::Hash,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use observatory_common::kernel::StateFolder;
use observatory_core::model::Text;
use serde::Deserialize;

use super::engines::read_json;
use crate::host::{
    cgroup,
    process::{self, Process},
};

/// The folders that hold one folder a container. Engines give every runtime the one named after runc.
const STATE_FOLDERS: [&str; 12] = [
    "/run/runc/*",
    "/run/crun/*",
    "/run/youki/*",
    "/run/docker/*/*/*",
    "/run/snap.docker/*/*/*",
    "/var/snap/docker/current/run/docker/*/*/*",
    "/run/containerd/runc/*/*",
    "/run/user/*/runc/*",
    "/run/user/*/crun/*",
    "/run/user/*/youki/*",
    "/run/user/*/docker/*/moby/*",
    "/run/user/*/containerd/runc/*/*",
];

pub(crate) struct Container {
    pub id: Text,
    pub runtime: &'static str,
    pub init: u32,
    pub bundle: Option<PathBuf>,
    pub state_folder: StateFolder,
    /// The user who ran the runtime.
    pub owner: u32,
}

/// runc's `state.json`, crun's `status`, or youki's `state.json`.
#[derive(Deserialize)]
struct State {
    #[serde(alias = "pid")]
    init_process_pid: u32,
    /// youki has none.
    #[serde(alias = "process-start-time")]
    init_process_start: Option<u64>,
    status: Option<String>,
    bundle: Option<PathBuf>,
    #[serde(default)]
    config: RuncConfig,
}

#[derive(Default, Deserialize)]
struct RuncConfig {
    labels: Option<Vec<String>>,
}

impl Container {
    fn read(folder: &Path) -> Option<Self> {
        let crun = folder.join("status");
        let file = if crun.exists() { crun.clone() } else { folder.join("state.json") };
        let (state, owner): (State, _) = (read_json(&file)?, file.symlink_metadata().ok()?.uid());
        let init = Process::read(state.init_process_pid)?;
        // State outlives its container, and the pid may be another process's by now.
        let (runtime, is_current) = match state.init_process_start {
            Some(started) => (if file == crun { "crun" } else { "runc" }, started == init.started),
            None => ("youki", matches!(state.status.as_deref(), Some("created" | "running"))),
        };
        // Any user can write a state file, and must not claim another's process with it.
        let is_owners =
            owner == 0 || [init.pid, init.parent].map(process::uid).contains(&Some(owner));
        let labels = state.config.labels.unwrap_or_default();
        let labelled = labels.iter().find_map(|label| label.strip_prefix("bundle="));
        (is_current && is_owners).then_some(Self {
            id: Text::from_bytes(folder.file_name()?.as_encoded_bytes()),
            runtime,
            init: init.pid,
            bundle: state.bundle.or(labelled.map(PathBuf::from)).map(|it| beside(folder, it)),
            state_folder: StateFolder::of(folder.parent()?.as_os_str().as_encoded_bytes()),
            owner,
        })
    }
}

/// The running containers, and the marks by which their processes are known. Containers may share a
/// pid namespace with each other or with the host, so that is the last resort.
pub(crate) struct Containers {
    all: Vec<Container>,
    by_init: HashMap<u32, usize>,
    by_mount_namespace: HashMap<u32, usize>,
    by_cgroup: HashMap<PathBuf, usize>,
    by_pid_namespace: HashMap<u32, usize>,
}

impl Containers {
    pub(crate) fn running() -> Self {
        // Rootless containerd has a /run of its own, inside the namespaces of RootlessKit's child.
        let of_rootless =
            expand("/run/user/*/containerd-rootless/child_pid").into_iter().filter_map(|file| {
                Some(format!("/proc/{}/root/run/containerd/runc/*/*", read_json::<u32>(&file)?))
            });
        let patterns = STATE_FOLDERS.map(String::from).into_iter().chain(of_rootless);
        let folders = patterns.flat_map(|pattern| expand(&pattern));
        let all: Vec<_> = folders.filter_map(|folder| Container::read(&folder)).collect();
        Self {
            by_init: all.iter().enumerate().map(|(index, it)| (it.init, index)).collect(),
            by_mount_namespace: index(&all, |pid| process::namespace(pid, "mnt")),
            by_cgroup: index(&all, cgroup::v2_path),
            by_pid_namespace: index(&all, |pid| process::namespace(pid, "pid")),
            all,
        }
    }

    pub(crate) fn with_init(&self, pid: u32) -> Option<&Container> {
        self.all.get(*self.by_init.get(&pid)?)
    }

    pub(crate) fn holding(&self, pid: u32) -> Option<&Container> {
        if self.all.is_empty() {
            return None;
        }
        let index = (self.by_init.get(&pid))
            .or_else(|| self.by_mount_namespace.get(&process::namespace(pid, "mnt")?))
            .or_else(|| self.by_cgroup.get(&cgroup::v2_path(pid)?))
            .or_else(|| self.by_pid_namespace.get(&process::namespace(pid, "pid")?));
        self.all.get(*index?)
    }
}

/// Each container by a mark of its init's, unless the host, its parent or another container has it too.
fn index<T: Eq + Hash>(all: &[Container], mark: fn(u32) -> Option<T>) -> HashMap<T, usize> {
    let mut holders = HashMap::<T, Vec<usize>>::new();
    for (index, container) in all.iter().enumerate() {
        mark(container.init).into_iter().for_each(|it| holders.entry(it).or_default().push(index));
    }
    let parents = all.iter().filter_map(|it| Some(Process::read(it.init)?.parent));
    for shared in parents.chain([1]).filter_map(mark) {
        holders.remove(&shared);
    }
    holders.into_iter().filter(|(_, all)| all.len() == 1).map(|(it, all)| (it, all[0])).collect()
}

/// The paths that a pattern stands for. Its stars are whole components.
fn expand(pattern: &str) -> Vec<PathBuf> {
    pattern.split('/').fold(vec![PathBuf::from("/")], |paths, part| match part {
        "*" => {
            let entries = paths.iter().filter_map(|folder| fs::read_dir(folder).ok());
            entries.flatten().flatten().map(|entry| entry.path()).collect()
        }
        _ => paths.iter().map(|folder| folder.join(part)).collect(),
    })
}

/// A path that the state in `folder` names. If that is under another process's root, so is the path.
fn beside(folder: &Path, path: PathBuf) -> PathBuf {
    match path.strip_prefix("/") {
        Ok(rest) if folder.starts_with("/proc") => {
            PathBuf::from_iter(folder.iter().take(4)).join(rest)
        }
        _ => path,
    }
}
