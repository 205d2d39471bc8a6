//! Events that are reported one by one, as opposed to counted.

use std::time::Duration;

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Abi, Action, Role, Row, SandboxId};
use crate::model::Text;

/// Time since the run began.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Millis(pub u64);

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
    }
}

impl From<Millis> for Duration {
    fn from(millis: Millis) -> Self {
        Self::from_millis(millis.0)
    }
}

vocabulary! {
    /// What happened to a thread.
    pub TaskChange {
        /// Already running when we attached, or joined the watched cgroup.
        Found = "found",
        Born = "born",
        Exec = "exec",
        Rename = "rename",
        /// It took another role without an exec or a rename.
        Role = "role",
        /// Its seccomp filters changed.
        Filter = "filter",
        Exit = "exit",
    }
}

/// A change in the process tree, with the thread's state after it.
///
/// Ids are those of the recorder's pid namespace, and may be reused within a run.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct TaskEvent {
    /// When it happened.
    pub at: Millis,
    /// What happened.
    pub change: TaskChange,
    /// Names the thread for the whole run, even when an exec changes its `tid`.
    pub serial: u64,
    /// The thread's id on the host.
    pub tid: u32,
    /// Its process.
    pub pid: u32,
    /// The parent of its process.
    pub parent_pid: u32,
    /// Its sandbox after the change.
    pub sandbox: SandboxId,
    /// Its role after the change.
    pub role: Role,
    /// Its name after the change.
    pub name: Text,
    /// With [`TaskChange::Exec`] and [`TaskChange::Found`]: the start of the command line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Text>,
}

/// A call that seccomp refused: every kill, and other refusals the first time a thread meets them.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
pub struct Refusal {
    /// When it was refused.
    pub at: Millis,
    /// The caller's sandbox.
    pub sandbox: SandboxId,
    /// The caller's role.
    pub role: Role,
    /// The caller's id on the host.
    pub tid: u32,
    /// The caller's name.
    pub thread: Text,
    /// The syscall's name.
    pub syscall: Text,
    /// The convention in which it was made.
    pub abi: Abi,
    /// Its command or flags.
    pub detail: Option<Text>,
    /// The registers that held its arguments.
    pub args: [u64; 6],
    /// The call as a person would write it: `ioctl(7, KVM_GET_REGS, 0x7ffd0000)`.
    pub call: Text,
    /// What the filter did.
    pub action: Action,
    /// The error that the filter returned, if it did.
    pub errno: Option<Text>,
}

impl Refusal {
    /// The call with its arguments, and its ABI if that is foreign.
    pub fn call_on_abi(&self) -> String {
        super::names::call(&self.call, Some(self.abi), None)
    }
}

/// A call that something refused, with what the kernel showed of why.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, Serialize, Deserialize,
)]
pub struct Denial {
    /// The caller's sandbox.
    pub sandbox: SandboxId,
    /// The caller's role.
    pub role: Role,
    /// The caller's name.
    pub program: Text,
    /// The syscall's name.
    pub call: Text,
    /// Its command or flags.
    pub detail: Option<Text>,
    /// The path or address that it acted on, as the caller sees it.
    pub object: Option<Text>,
    /// Whether it would have changed or made that file.
    pub writes: bool,
    /// The error that the caller got.
    pub errno: Option<Text>,
    /// What its seccomp filter did, if that refused it.
    pub action: Option<Action>,
    /// The capabilities that the kernel asked for during the call, and did not grant.
    pub lacked: Vec<Text>,
    /// Whether the caller holds those, so that its user namespace or an LSM must have voided them.
    pub holds_lacked: bool,
    /// Whether a file's mode said no, and the caller had a capability that overrides modes.
    pub overrode_mode: bool,
    /// Whether an LSM hook was seen to refuse.
    pub by_hook: bool,
    /// If the caller was seen to be in a Landlock domain: whether that is known to leave the object out.
    pub outside_landlock: Option<bool>,
    /// `apparmor` or `selinux`, unless the caller is known to be unconfined by the one that the host has.
    pub lsm: Option<Text>,
    /// The caller's profile or context there, if that could be read.
    pub label: Option<Text>,
}

impl From<&Refusal> for Denial {
    fn from(refusal: &Refusal) -> Self {
        let Refusal {
            sandbox, role, thread: program, syscall: call, detail, action, errno, ..
        } = refusal.clone();
        let (action, lacked) = (Some(action), Vec::new());
        Self {
            sandbox,
            role,
            program,
            call,
            detail,
            errno,
            action,
            lacked,
            object: None,
            writes: false,
            holds_lacked: false,
            overrode_mode: false,
            by_hook: false,
            outside_landlock: None,
            lsm: None,
            label: None,
        }
    }
}

/// One event of any surface, as `trace` prints it.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema, Serialize)]
pub struct Occurrence {
    /// When it ended, in nanoseconds since the run began.
    pub at_ns: u64,
    /// The caller's process, as the host numbers it.
    pub pid: u32,
    /// The caller's id on the host.
    pub tid: u32,
    /// The caller's name.
    pub thread: Text,
    /// The row that it counts towards.
    #[serde(flatten)]
    pub row: Row,
    /// The syscall as a person would write it; on another surface, the one that the thread is in.
    pub call: Option<Text>,
    /// The registers that held a syscall's arguments.
    pub args: Option<[u64; 6]>,
    /// Those of the call's arguments that are paths.
    pub paths: Vec<Text>,
    /// What a syscall returned.
    pub result: Option<i64>,
    /// With `--latency`: the upper edge of its bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duration_ns: Option<u64>,
    /// Kernel functions, innermost first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Text>,
    /// The program's own functions, innermost first. A last entry in brackets says why that is not all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub user_stack: Vec<Text>,
    /// What the descriptor that a syscall returned refers to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub returned_file: Option<Text>,
}
