//! Tells the kernel programs to follow tasks that we did not start.

use std::{collections::HashMap, fs::File, path::Path, sync::atomic::Ordering::SeqCst};

use anyhow::{Context, Result};
use aya::maps::{self, CgroupArray, MapData};
use observatory_common::kernel::{Found, Identity, Shared};

use crate::bpf::{Programs, TaskList, memory::Pod, refused};

/// How often [`RunningTasks::enrol`] can be called. The first pass follows every task, and the others
/// correct the roles of those that changed while /proc was being read.
pub(crate) const MAX_PASSES: usize = 4;

pub(crate) struct RunningTasks {
    found: maps::HashMap<MapData, u32, Pod<Found>>,
    /// What `found` holds. A map operation can make the kernel skip our programs, so we avoid repeats.
    told: HashMap<u32, Found>,
    cgroup: CgroupArray<MapData>,
    passes: Vec<TaskList>,
}

impl RunningTasks {
    pub(crate) fn new(programs: &mut Programs) -> Result<Self> {
        Ok(Self {
            found: programs.map("FOUND")?,
            told: HashMap::new(),
            cgroup: programs.map("CGROUP")?,
            passes: (0..MAX_PASSES)
                .map(|_| programs.task_list("enrol_found"))
                .collect::<Result<_>>()?,
        })
    }

    pub(crate) fn enrol(&mut self, shared: &Shared, threads: &[(u32, Found)]) -> Result<usize> {
        for &(tid, thread) in threads {
            if self.told.insert(tid, thread) != Some(thread) {
                self.found
                    .insert(tid, Pod(thread), 0)
                    .map_err(|error| refused("follow the target's threads", &error))?;
            }
        }
        let pass = self.passes.pop().context("a session can attach to running tasks only once")?;
        shared.attaching.store(1, SeqCst);
        let changed = pass.read();
        shared.attaching.store(0, SeqCst);
        Ok(changed?.len() / size_of::<u64>())
    }

    pub(crate) fn adopt(
        &mut self,
        shared: &Shared,
        cgroup: &Path,
        identity: Identity,
    ) -> Result<()> {
        let folder =
            File::open(cgroup).with_context(|| format!("cannot open {}", cgroup.display()))?;
        self.cgroup.set(0, folder, 0).map_err(|error| refused("watch the cgroup", &error))?;
        shared.adopted.store(identity);
        shared.adopting.store(1, SeqCst);
        Ok(())
    }
}
