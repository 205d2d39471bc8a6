//! The sizes of the kernel's tables. One sandbox gets only a share of each: see common's `Budget`.

use std::env;

use anyhow::{Context, Result, bail};

use crate::arch::page_bytes;

/// Shrinks or grows tables, as in `spill=64,ring=4096`: for a very busy host, or to force a loss.
const VARIABLE: &str = "OBSERVATORY_LIMITS";

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Distinct keys in one tick, beyond each CPU's own table.
    pub spill: u32,
    /// Distinct keys without their detail, once `spill` is full.
    pub coarse: u32,
    /// Bytes of reports that may wait.
    pub ring: u32,
    /// Names of plain programs.
    pub programs: u32,
    /// New paths, and names of modules and file systems, of one sandbox in one tick.
    pub strings: u32,
    /// Bytes of single events that may wait.
    pub trace: u32,
    /// Followed tasks, where they are kept in a hash map; and the threads of a running target.
    pub tasks: u32,
}

impl Limits {
    pub(crate) fn from_environment() -> Result<Self> {
        let programs = observatory_common::kernel::Shared::MAX_PROGRAMS;
        let mut limits = Self {
            spill: 32768,
            coarse: 16384,
            ring: 4 << 20,
            programs,
            strings: 4096,
            tasks: 262_144,
            trace: 16 << 20,
        };
        for setting in env::var(VARIABLE).unwrap_or_default().split_terminator(',') {
            let (name, size) = setting.split_once('=').unwrap_or((setting, ""));
            let limit = match name.trim() {
                "spill" => &mut limits.spill,
                "coarse" => &mut limits.coarse,
                "ring" => &mut limits.ring,
                "programs" => &mut limits.programs,
                "tasks" => &mut limits.tasks,
                "trace" => &mut limits.trace,
                "strings" => &mut limits.strings,
                _ => bail!(
                    "{VARIABLE} has `{name}`; it takes spill, coarse, ring, programs, strings, tasks and trace"
                ),
            };
            let size = size.trim().parse().ok().filter(|size| (1..=1 << 30).contains(size));
            *limit = size.with_context(|| {
                format!("{VARIABLE} needs a positive number up to 2^30, as in {name}=4096")
            })?;
        }
        // A ring's size is a power of two, and at least a page.
        for bytes in [&mut limits.ring, &mut limits.trace] {
            *bytes = bytes.next_power_of_two().max(page_bytes());
        }
        Ok(limits)
    }
}
