//! A cgroup that is the target. A service manager removes it, and makes another of the same name, each
//! time that its service restarts.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::Result;
use observatory_common::kernel::RoleId;
use observatory_core::{
    files::Record,
    model::{Gap, GapKind},
};

use super::running;
use crate::session::Session;

pub(crate) struct WatchedCgroup {
    folder: PathBuf,
    /// The id of the cgroup that the kernel programs follow. No later cgroup gets the same.
    followed: Option<u64>,
    /// Whether to wait for another once it is removed.
    pub is_awaited: bool,
}

impl WatchedCgroup {
    /// Call it before the cgroup is attached to.
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { followed: id_of(&folder), folder, is_awaited: false }
    }

    /// Follows the cgroup that has the name now. Returns whether tasks may still join the target.
    pub(crate) fn poll(&mut self, session: &Session) -> Result<bool> {
        let now = id_of(&self.folder);
        if now.is_some() && now != self.followed {
            let identity = running::outside(RoleId::ANY_PROGRAM);
            match session.handle().control.adopt(&self.folder, identity) {
                Ok(()) => self.followed = now,
                // It has been removed again already.
                Err(_) if id_of(&self.folder) != now => {}
                Err(error) => return Err(error.context("cannot follow the cgroup's successor")),
            }
            let why = "the cgroup was removed and made again, so the first calls in the new one \
                may not have been seen";
            session.note(Record::Gap(Gap::new(GapKind::LostTasks, why)));
        }
        Ok(now.is_some() || self.is_awaited)
    }
}

fn id_of(folder: &Path) -> Option<u64> {
    folder.metadata().ok().map(|facts| facts.ino())
}
