//! Tells the kernel programs to follow tasks that we did not start.

use std::{
    fs::File,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::{Mutex, atomic::Ordering::SeqCst},
};

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData};
use observatory_common::kernel::{Found, Identity, Name};
use observatory_core::model::SandboxId;

use super::{
    control::{Control, lock},
    focus::Focus,
    host,
    programs::{Programs, TaskIterator},
    sys::{self, Pod},
};

/// How many threads the kernel is told about at once.
pub const FOUND_BATCH: u32 = 4096;
/// An anchor that no process has: the guest has started, and we do not know with which.
const UNKNOWN_ANCHOR: u32 = u32::MAX;

pub struct Attachment {
    found: Mutex<HashMap<MapData, u32, Pod<Found>>>,
    cgroup: OwnedFd,
    enrol: TaskIterator,
}

impl Attachment {
    pub fn new(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            found: Mutex::new(programs.map("FOUND")?),
            cgroup: programs.descriptor("CGROUP")?,
            enrol: programs.task_iterator("enrol_found")?,
        })
    }
}

impl Control {
    fn attachment(&self) -> Result<&Attachment> {
        self.attachment.as_ref().context("this session was not started for a running target")
    }

    /// Says that a sandbox which was found running has started its guest.
    pub fn set_guest_started(&self, sandbox: SandboxId) {
        let _ = self.sandbox(sandbox).anchor.compare_exchange(0, UNKNOWN_ANCHOR, SeqCst, SeqCst);
    }

    /// Follows these threads from now on. Returns how many of them were alive and new to us.
    pub fn enrol(&self, threads: &[(u32, Found)]) -> Result<usize> {
        let (attachment, mut enrolled) = (self.attachment()?, 0);
        let mut found = lock(&attachment.found);
        for batch in threads.chunks(FOUND_BATCH as usize) {
            batch.iter().try_for_each(|&(tid, thread)| found.insert(tid, Pod(thread), 0))?;
            enrolled += attachment.enrol.run()?.len() / size_of::<u64>();
            for (tid, _) in batch {
                let _ = found.remove(tid);
            }
        }
        Ok(enrolled)
    }

    /// Follows every task in this cgroup, or that joins it, from its next syscall on. Call it once.
    pub fn adopt(&self, cgroup: &Path, identity: Identity) -> Result<()> {
        let folder =
            File::open(cgroup).with_context(|| format!("cannot open {}", cgroup.display()))?;
        sys::store_descriptor(self.attachment()?.cgroup.as_fd(), folder.as_fd())
            .map_err(|error| host::refused("watch the cgroup", &error))?;
        // SAFETY: the programs read this field only once `adopting` is set.
        unsafe { (&raw mut (*self.shared.as_ptr()).adopted).write_volatile(identity) };
        self.shared().adopting.store(1, SeqCst);
        Ok(())
    }

    /// Records the next sandbox that a program of this name starts. Call it once.
    pub fn await_program(&self, name: Name) {
        *lock(&self.focus) = Focus::Waiting;
        // SAFETY: the programs read this field only once `awaiting` is set.
        unsafe { (&raw mut (*self.shared.as_ptr()).awaited).write_volatile(name) };
        self.shared().awaiting.store(1, SeqCst);
    }

    pub fn focus(&self) -> Focus {
        *lock(&self.focus)
    }

    pub(super) fn choose(&self, sandbox: SandboxId) {
        self.shared().awaiting.store(0, SeqCst);
        *lock(&self.focus) = Focus::On(sandbox);
    }
}
