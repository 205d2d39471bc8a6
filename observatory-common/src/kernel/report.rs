//! The rare things that go through the ring buffer. Each report starts with its kind.

use super::{Epoch, Identity, Key, Name, codes};

codes! {
    ReportKind(u32) {
        TASK = 1,
        FILTER = 2,
        REFUSAL = 3,
        PHASE = 4,
        LAUNCH = 5,
DENIAL = 6,
LANDLOCK = 7,
    }
}

codes! {
    Change(u32) {
        /// Nothing changed: this is a line of a snapshot.
        NONE = 0,
        FOUND = 1,
        BORN = 2,
        EXEC = 3,
        RENAME = 4,
        ROLE = 5,
        FILTER = 6,
        EXIT = 7,
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct Credentials {
    pub capabilities: u64,
    pub uid: u32,
    pub no_new_privs: u32,
    /// Inodes of the cgroup, ipc, mount, net, pid, user and uts namespaces; 0 if already left.
    pub namespaces: [u32; 7],
    /// Nonzero for a thread that only ever runs kernel code, as io_uring's workers do.
    pub is_worker: u16,
    /// Nonzero if it, or a task that it descends from, was seen to restrict itself with Landlock.
    pub has_landlock: u16,
}

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct TaskReport {
    pub kind: ReportKind,
    pub change: Change,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub time: u64,
    pub serial: u64,
    /// The serial of the task that made it, or 0.
    pub creator: u64,
    pub tid: u32,
    pub pid: u32,
    pub parent_pid: u32,
    /// The id under which its filters were reported, or 0 if it has none.
    pub stack: u32,
    pub identity: Identity,
    /// Nonzero if it belongs to start-up: its sandbox's guest has not started, or an exec ends it.
    pub is_early: u32,
    /// Nonzero for a command of ours that has not reached its `execve`.
    pub is_held: u32,
    pub name: Name,
    pub credentials: Credentials,
    /// The call that it is in.
    pub call: Key,
}

impl TaskReport {
    /// As its `stack`: the filters were never reported.
    pub const UNREAD_STACK: u32 = u32::MAX;
    /// As its `stack`: another CPU was reporting new filters, before this report or after it.
    pub const CHANGING_STACK: u32 = u32::MAX - 1;
}

/// A [`TaskReport`] whose change is [`Change::EXEC`].
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct ExecReport {
    pub task: TaskReport,
    /// The length of the whole command line, of which `command` holds the start.
    pub length: u64,
    pub command: [u8; ExecReport::COMMAND_BYTES],
}

impl ExecReport {
    pub const COMMAND_BYTES: usize = 512;
}

/// The command line of the process that has opened a sandbox. It is longer than that of an
/// [`ExecReport`], since engines put a container's id last.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct LaunchReport {
    pub kind: ReportKind,
    pub pid: u32,
    pub identity: Identity,
    /// The length of the whole command line, of which `command` holds the start.
    pub length: u64,
    pub command: [u8; LaunchReport::COMMAND_BYTES],
}

impl LaunchReport {
    pub const COMMAND_BYTES: usize = 2048;
}

/// A piece of a stack of filters. Pieces come in order, newest filter first.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct FilterReport {
    pub kind: ReportKind,
    pub stack: u32,
    /// The position of `code[0]` in its filter.
    pub start: u16,
    pub sandbox: u16,
    pub length: u16,
    /// Nonzero on the first piece.
    pub is_first: u8,
    /// Nonzero on the last piece. It is sent only if no piece was lost.
    pub is_last: u8,
    pub code: [[u8; 8]; FilterReport::INSTRUCTIONS],
}

impl FilterReport {
    pub const INSTRUCTIONS: usize = 64;
}

#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct RefusalReport {
    pub kind: ReportKind,
    pub tid: u32,
    pub time: u64,
    pub key: Key,
    pub name: Name,
    pub args: [u64; 6],
}

/// The rules moved a sandbox to another phase.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct PhaseReport {
    pub kind: ReportKind,
    pub epoch: Epoch,
    pub time: u64,
    pub sandbox: u16,
    pub padding: [u16; 3],
}

/// A path from its last component to its first, each ended by a NUL.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct PathPieces {
    pub length: u32,
    /// Nonzero unless it reaches the root.
    pub is_cut: u32,
    /// A piece that starts in the first half always has room.
    pub bytes: [u8; 2 * PathPieces::BYTES],
}

impl PathPieces {
    pub const BYTES: usize = 256;
}

codes! {
    /// Landlock's syscalls, which have these numbers in every ABI.
    LandlockCall(u32) {
        CREATE_RULESET = 444,
        ADD_RULE = 445,
        RESTRICT_SELF = 446,
    }
}

/// A call of Landlock that has succeeded.
#[repr(C)]
#[derive(Clone, Copy)]
#[cfg_attr(feature = "pod", derive(bytemuck::Pod, bytemuck::Zeroable))]
pub struct LandlockReport {
    pub kind: ReportKind,
    pub call: LandlockCall,
    pub serial: u64,
    /// The kernel's address of the ruleset's file.
    pub ruleset: u64,
    pub sandbox: u16,
    /// Nonzero for a rule about a port.
    pub is_port: u16,
    /// Nonzero if `words` could be read.
    pub is_read: u32,
    /// For a ruleset, the rights to files and to the network that it handles. For a rule, the rights
    /// that it grants, and the port.
    pub words: [u64; 2],
    pub folder: PathPieces,
}
