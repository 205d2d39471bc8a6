//! Finds the sockets on which this host's container engines listen, whatever those are called.

use std::{
    collections::HashMap,
    fs,
    path::PathBuf,
    sync::Mutex,
    time::{Duration, Instant},
};

use crate::{host::process, sync::lock};

const ENGINES: [&str; 9] = [
    "dockerd",
    "containerd",
    "podman",
    "crio",
    "cri-dockerd",
    "buildkitd",
    "incusd",
    "lxd",
    "balenad",
];
/// Going through every process takes a while, and engines rarely start.
const KEPT_FOR: Duration = Duration::from_secs(10);
/// The flag of a socket that accepts connections.
const LISTENS: &str = "00010000";
/// Any user can give a process an engine's name.
const MAX_SOCKETS: usize = 256;

pub(super) fn sockets() -> Vec<PathBuf> {
    static KNOWN: Mutex<Option<(Instant, Vec<PathBuf>)>> = Mutex::new(None);
    let mut known = lock(&KNOWN);
    known.take_if(|(read_at, _)| read_at.elapsed() > KEPT_FOR);
    known.get_or_insert_with(|| (Instant::now(), find())).1.clone()
}

fn find() -> Vec<PathBuf> {
    let all = process::all().unwrap_or_default().into_values();
    let mut engines =
        Vec::from_iter(all.filter(|it| ENGINES.iter().any(|name| it.name == name.as_bytes())));
    engines.sort_by_cached_key(|it| process::uid(it.pid));
    engines.iter().flat_map(|it| listening(it.pid)).take(MAX_SOCKETS).collect()
}

fn listening(pid: u32) -> Vec<PathBuf> {
    let table = fs::read(process::path(pid, "net/unix")).unwrap_or_default();
    let entry = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, _, _, LISTENS, _, _, inode, path] if path.starts_with('/') => {
            Some((PathBuf::from(format!("socket:[{inode}]")), path.into()))
        }
        _ => None,
    };
    let mut paths =
        HashMap::<_, _>::from_iter(String::from_utf8_lossy(&table).lines().filter_map(entry));
    let descriptors = fs::read_dir(process::path(pid, "fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|it| paths.remove(&fs::read_link(it.path()).ok()?)).collect()
}
