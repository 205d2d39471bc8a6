//! Single events: which are wanted, and how one is reported.

use core::sync::atomic::{AtomicU8, AtomicU32};

use super::{Event, Key, Name, RoleId};

#[repr(C)]
pub struct TraceTable {
    /// A bit for each wanted [`OutcomeCode`](super::OutcomeCode).
    pub outcomes: AtomicU32,
    pub with_stacks: AtomicU32,
    /// Nonzero for a wanted role.
    roles: [AtomicU8; 8192],
    /// [`Self::WANTED`], and for a syscall, a bit for each argument that is a path.
    events: [AtomicU8; 16 << 12],
}

impl TraceTable {
    pub const WANTED: u8 = 0x80;

    #[inline(always)]
    pub fn role(&self, role: RoleId) -> &AtomicU8 {
        &self.roles[usize::from(role.0) % self.roles.len()]
    }

    /// Large numbers share an entry, so the host checks an event's name again.
    #[inline(always)]
    pub fn event(&self, event: Event) -> &AtomicU8 {
        let index = usize::from(event.surface().0) << 12 | event.abi().table_index(event.number());
        &self.events[index % self.events.len()]
    }

    pub fn all_roles(&self) -> &[AtomicU8] {
        &self.roles
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct TraceReport {
    pub time: u64,
    pub serial: u64,
    pub tid: u32,
    pub pid: u32,
    pub name: Name,
    /// With [`Event::NONE`], this is no event yet: only the arguments of an exec, which replaces them.
    pub key: Key,
    /// The syscall, or for another surface, the syscall that the task is in.
    pub call: Event,
    pub args: [u64; 6],
    pub result: i64,
}

/// A [`TraceReport`] of a call that has paths, or when stacks are wanted.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct LongTraceReport {
    pub report: TraceReport,
    /// The lengths of `paths` with their NULs; 0 for one that is absent or could not be read.
    pub lengths: [u32; 2],
    pub frames: u64,
    pub paths: [[u8; LongTraceReport::PATH_BYTES]; 2],
    pub stack: [u64; 48],
}

impl LongTraceReport {
    pub const PATH_BYTES: usize = 256;
}
