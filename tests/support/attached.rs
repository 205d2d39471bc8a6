//! A recording of a target that is running already.

use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use observatory_core::footprint::Run;

use super::command::{Output, Scratch};

/// A recorder that has attached.
pub struct Attached {
    child: Child,
    file: &'static str,
}

impl Attached {
    pub fn attach(scratch: &Scratch, file: &'static str, target: &[&str]) -> Self {
        let mut record = scratch.command(&["record", "--surfaces", "syscall", "-o", file]);
        let mut child = record.args(target).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.contains("Ctrl-C stops"), "{line}");
        Self { child, file }
    }

    pub fn wait(self, scratch: &Scratch) -> Run {
        Output::from(self.child.wait_with_output().unwrap()).exits(0);
        scratch.open(self.file)
    }

    pub fn stop(self, scratch: &Scratch) -> Run {
        kill(Pid::from_raw(self.child.id().cast_signed()), Signal::SIGINT).unwrap();
        self.wait(scratch)
    }
}

pub fn cgroup_root() -> PathBuf {
    let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(PathBuf::from);
    roots.into_iter().find(|root| root.join("cgroup.controllers").exists()).unwrap()
}
