//! Reaches tracefs, whether or not the host has mounted it.

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use crate::{mounts, procfs};

const USUAL_PLACE: &str = "/sys/kernel/tracing";

pub struct Tracefs {
    root: PathBuf,
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    /// The host's own mount if we can read it, and otherwise one that lasts as long as the result.
    pub fn mount() -> io::Result<Self> {
        let hosts = Self { root: USUAL_PLACE.into(), _mount: None };
        if hosts.is_readable() {
            return Ok(hosts);
        }
        let mount = mounts::detached("tracefs")?;
        Ok(Self { root: procfs::path_of(&mount), _mount: Some(mount) })
    }

    /// `None` if its events are out of our reach.
    pub fn open() -> Option<Self> {
        Self::mount().ok().filter(Self::is_readable)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Of an event such as `kvm/kvm_exit`.
    pub fn format(&self, event: &str) -> io::Result<String> {
        fs::read_to_string(self.root.join("events").join(event).join("format"))
    }

    pub fn id(&self, event: &str) -> io::Result<u64> {
        let id = fs::read_to_string(self.root.join("events").join(event).join("id"))?;
        id.trim().parse().map_err(io::Error::other)
    }

    fn is_readable(&self) -> bool {
        self.id("sched/sched_switch").is_ok()
    }
}
