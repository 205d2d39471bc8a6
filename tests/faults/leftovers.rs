//! The BPF programs, maps and links of one process, and whether the kernel still has them.

use std::{collections::BTreeSet, fs};

use nix::unistd::Pid;

use crate::support::{raw, wait_until};

/// A key in a descriptor's `fdinfo`, and the `bpf` command that gives the next id of that kind.
const KINDS: [(&str, i64); 3] = [("prog_id:", 11), ("map_id:", 12), ("link_id:", 31)];

/// Pairs of a command from [`KINDS`] and an id.
pub struct KernelObjects(BTreeSet<(i64, u32)>);

impl KernelObjects {
    pub fn held_by(process: Pid) -> Self {
        let descriptors = fs::read_dir(format!("/proc/{process}/fdinfo")).unwrap();
        let info: String =
            descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok()).collect();
        let mut objects = BTreeSet::new();
        for (key, command) in KINDS {
            let ids = info.lines().filter_map(|line| line.strip_prefix(key)?.trim().parse().ok());
            let before = objects.len();
            objects.extend(ids.map(|id| (command, id)));
            assert!(objects.len() > before, "the recorder has no {key}\n{info}");
        }
        assert!(objects.iter().any(exists));
        Self(objects)
    }

    /// The kernel frees them a little after their last descriptor has closed.
    pub fn wait_until_freed(&self) {
        wait_until("the recorder's programs and maps are gone", || !self.0.iter().any(exists));
    }
}

fn exists(&(next_id, id): &(i64, u32)) -> bool {
    let mut start_and_next = [id - 1, 0];
    raw::call(libc::SYS_bpf, &[next_id, raw::address(&raw mut start_and_next), 8]);
    start_and_next[1] == id
}
