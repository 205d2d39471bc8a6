//! What a run has left on the host.

use std::{fs, process::Command};

use observatory_core::footprint::Run;

use super::command::Output;

/// The folders, cgroups and processes that still bear the name of this run, which must have been made
/// with `--keep-arguments`.
pub fn leftovers(run: &Run) -> Vec<String> {
    let mut commands = run.tree.threads().filter_map(|thread| thread.command.as_deref());
    let name = commands
        .find_map(|command| command.split('/').find(|word| word.starts_with("observatory-")));
    let name = name.expect("the runtime's command line has the run's name");

    let mut find = Command::new("find");
    find.args(["/run/observatory", "/sys/fs/cgroup", "-name", &format!("{name}*")]);
    let mut left: Vec<_> = Output::of(&mut find).stdout.lines().map(String::from).collect();
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let marked = |file| {
            let text = fs::read(process.path().join(file)).unwrap_or_default();
            String::from_utf8_lossy(&text).contains(name)
        };
        // A zombie has no root, and is for its new parent to reap.
        let alive = process.path().join("root").exists();
        if alive && marked("cgroup") {
            left.push(process.path().display().to_string());
        }
    }
    left
}

#[track_caller]
pub fn assert_nothing_is_left(run: &Run) {
    assert_eq!(leftovers(run), [""; 0]);
}
