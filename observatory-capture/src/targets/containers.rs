//! Containers that an OCI runtime has started, from the state that it keeps. Once runc has gone, no
//! process says whose container this is.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use observatory_core::{files::input, model::text::Text};
use serde::Deserialize;

use super::process::{self, Process};

/// The runtime, the folders that hold one folder a container, and the file in each. Only root can
/// write to these.
const STATE: [(&str, &str, &str); 4] = [
    ("runc", "/run/runc/*", "state.json"),
    ("runc", "/run/docker/runtime-runc/*/*", "state.json"),
    ("runc", "/run/containerd/runc/*/*", "state.json"),
    ("crun", "/run/crun/*", "status"),
];
const MAX_STATE_BYTES: u64 = 4 << 20;

pub struct Container {
    pub id: Text,
    pub runtime: &'static str,
    pub init: u32,
    pub pid_namespace: Option<u64>,
}

#[derive(Deserialize)]
struct State {
    #[serde(alias = "pid")]
    init_process_pid: u32,
    #[serde(alias = "process-start-time")]
    init_process_start: u64,
}

pub fn running() -> Vec<Container> {
    let read = |runtime, folder: PathBuf, file| {
        let state: State =
            serde_json::from_str(&input::read_text(&folder.join(file), MAX_STATE_BYTES).ok()?)
                .ok()?;
        // State outlives its container, and the pid may be another process's by now.
        let init = Process::read(state.init_process_pid)
            .filter(|init| init.started == state.init_process_start)?
            .pid;
        let id = Text::from_bytes(folder.file_name()?.as_encoded_bytes());
        Some(Container { id, runtime, init, pid_namespace: process::pid_namespace(init) })
    };
    let each = |&(runtime, folders, file)| {
        expand(folders).into_iter().filter_map(move |folder| read(runtime, folder, file))
    };
    STATE.iter().flat_map(each).collect()
}

/// The paths that a pattern stands for. Its stars are whole components at its end.
fn expand(pattern: &str) -> Vec<PathBuf> {
    let Some(parent) = pattern.strip_suffix("/*") else {
        return vec![Path::new(pattern).to_owned()];
    };
    let entries = expand(parent).into_iter().filter_map(|folder| fs::read_dir(folder).ok());
    entries.flatten().flatten().map(|entry| entry.path()).collect()
}

/// The id that Docker or Podman has for a name.
pub fn id_of(name: &str) -> Option<String> {
    ["docker", "podman"].into_iter().find_map(|engine| {
        let mut inspect = Command::new(engine);
        inspect.args(["container", "inspect", "--format", "{{.Id}}", "--", name]);
        let output =
            inspect.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
    })
}
