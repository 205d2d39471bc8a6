//! Reaches tracefs, whether or not the host has mounted it.

use std::{
    fs, io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use super::{mounts, process};

const USUAL_PLACE: &str = "/sys/kernel/tracing";

pub(crate) struct Tracefs {
    root: PathBuf,
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    /// The host's own mount if we can read it, and otherwise one that lasts as long as the result.
    pub(crate) fn mount() -> io::Result<Self> {
        let hosts = Self { root: USUAL_PLACE.into(), _mount: None };
        if hosts.is_readable() {
            return Ok(hosts);
        }
        let mount = mounts::detached("tracefs")?;
        Ok(Self { root: process::path_of(&mount), _mount: Some(mount) })
    }

    /// `None` if its events are out of our reach.
    pub(crate) fn open() -> Option<Self> {
        Self::mount().ok().filter(Self::is_readable)
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// The layout of an event such as `kvm/kvm_exit`.
    pub(crate) fn format(&self, event: &str) -> io::Result<String> {
        fs::read_to_string(self.root.join("events").join(event).join("format"))
    }

    pub(crate) fn id(&self, event: &str) -> io::Result<u64> {
        let id = fs::read_to_string(self.root.join("events").join(event).join("id"))?;
        id.trim().parse().map_err(io::Error::other)
    }

    fn is_readable(&self) -> bool {
        self.id("sched/sched_switch").is_ok()
    }
}
