//! Reaches the kernel's own file systems, whether or not the host has mounted them.

use std::{fs, io, os::fd::OwnedFd, path::PathBuf};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::procfs;

/// The root of a file system, in a mount that appears in no namespace and goes with the descriptor.
pub fn detached(file_system: &str) -> io::Result<OwnedFd> {
    let context = fsopen(file_system, FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?)
}

/// tracefs, for the descriptions of its events.
pub struct Tracefs {
    events: PathBuf,
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    /// `None` if we may neither mount it nor read the host's mount.
    pub fn open() -> Option<Self> {
        let mount = detached("tracefs").ok();
        let events =
            mount.as_ref().map_or("/sys/kernel/tracing".into(), procfs::path_of).join("events");
        let tracefs = Self { events, _mount: mount };
        tracefs.id("sched/sched_switch").is_ok().then_some(tracefs)
    }

    /// Of an event such as `kvm/kvm_exit`.
    pub fn format(&self, event: &str) -> io::Result<String> {
        fs::read_to_string(self.events.join(event).join("format"))
    }

    pub fn id(&self, event: &str) -> io::Result<u64> {
        let id = fs::read_to_string(self.events.join(event).join("id"))?;
        id.trim().parse().map_err(io::Error::other)
    }
}
