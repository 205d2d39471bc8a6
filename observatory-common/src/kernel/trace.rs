//! Single events: which are wanted, and how one is reported.
//!
//! An event is a [`TraceReport`]. What was read for it comes just before, in reports of their own
//! with the same [`TraceHeader`] but for the kind, so that a plain event takes little room.

use core::sync::atomic::{AtomicU8, AtomicU32};

use super::{AbiCode, Event, Key, Name, RoleId, codes};

#[repr(C)]
pub struct TraceTable {
    /// A bit for each wanted [`OutcomeCode`](super::OutcomeCode).
    pub outcomes: AtomicU32,
    pub with_stacks: AtomicU32,
    pub with_user_stacks: AtomicU32,
    /// Nonzero for a wanted role.
    roles: [AtomicU8; 8192],
    /// Nonzero for a wanted event.
    events: [AtomicU8; 16 << 12],
    /// A [`ReadPlan`] for each syscall.
    plans: [AtomicU32; 4 * AbiCode::TABLE_ENTRIES],
}

impl TraceTable {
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

    #[inline(always)]
    pub fn plan(&self, call: Event) -> &AtomicU32 {
        &self.plans[call.abi().table_index(call.number()) % self.plans.len()]
    }

    pub fn all_roles(&self) -> &[AtomicU8] {
        &self.roles
    }
}

codes! {
    /// What a report holds.
    TraceKind(u8) {
        NONE = 0,
        /// These four are [`PointeeReport`]s.
        STRING = 1,
        /// Each string ends with a NUL.
        STRINGS = 2,
        SOCKET_ADDRESS = 3,
        /// A path from its last component to its first, each ended by a NUL.
        FILE = 4,
        KERNEL_STACK = 5,
        USER_STACK = 6,
        EVENT = 7,
        /// A [`TraceReport`] that is no event yet: a call's arguments at its entry, before the call
        /// does away with them.
        ENTRY = 8,
    }
}

/// What to read for a syscall: four bits of [`TraceKind`] for each argument, and for the result.
#[derive(Clone, Copy, Default)]
pub struct ReadPlan(pub u32);

impl ReadPlan {
    /// The position of the result.
    pub const RESULT: u8 = 6;
    const AT_ENTRY: u32 = 1 << 28;

    pub const fn reading(self, position: u8, kind: TraceKind) -> Self {
        Self(self.0 | (kind.0 as u32) << (4 * position))
    }

    pub const fn at_entry(self) -> Self {
        Self(self.0 | Self::AT_ENTRY)
    }

    #[inline(always)]
    pub const fn kind(self, position: u8) -> TraceKind {
        TraceKind((self.0 >> (4 * (position & 7)) & 0xf) as u8)
    }

    #[inline(always)]
    pub const fn is_at_entry(self) -> bool {
        self.0 & Self::AT_ENTRY != 0
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct TraceHeader {
    pub time: u64,
    pub serial: u64,
    pub sandbox: u16,
    pub kind: TraceKind,
    /// Of the argument that was read; [`ReadPlan::RESULT`]; or [`PointeeReport::MAPPED`].
    pub position: u8,
    /// How many of the bytes or frames that follow are in use.
    pub length: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct TraceReport {
    pub header: TraceHeader,
    pub tid: u32,
    pub pid: u32,
    pub name: Name,
    pub key: Key,
    /// The syscall, or for another surface, the syscall that the task is in.
    pub call: Event,
    pub args: [u64; 6],
    pub result: i64,
}

/// What an argument points or refers to.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct PointeeReport {
    pub header: TraceHeader,
    /// Nonzero if there was more than fits.
    pub is_cut: u32,
    /// For a file: its file system's magic number, and its inode.
    pub magic: u32,
    pub inode: u64,
    /// For a mapped file: the addresses of its mapping, and the page of the file at which that starts.
    pub start: u64,
    pub end: u64,
    pub page: u64,
    /// A piece that starts in the first half always has room.
    pub bytes: [u8; 2 * PointeeReport::BYTES],
}

impl PointeeReport {
    pub const BYTES: usize = 256;
    /// The position of a file that is mapped into the task, and not an argument.
    pub const MAPPED: u8 = 7;
}

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct KernelStackReport {
    pub header: TraceHeader,
    pub frames: [u64; 48],
}

/// The top of a task's own stack. Most code keeps no frame pointer, so the host has to unwind it.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct UserStackReport {
    pub header: TraceHeader,
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
    /// On Arm, where the innermost function returns to.
    pub link_register: u64,
    /// From the stack pointer, rounded down to a whole piece.
    pub pieces: [[u8; UserStackReport::PIECE_BYTES]; 8],
}

impl UserStackReport {
    /// No piece crosses the end of a page, past which the stack may end.
    pub const PIECE_BYTES: usize = 1024;
}

macro_rules! starts_with_a_header {
    ($($report:ty),*) => {
        $(impl AsMut<TraceHeader> for $report {
            #[inline(always)]
            fn as_mut(&mut self) -> &mut TraceHeader {
                &mut self.header
            }
        })*
    };
}

starts_with_a_header!(TraceReport, PointeeReport, KernelStackReport, UserStackReport);
