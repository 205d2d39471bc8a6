//! A row of the footprint: who touched what, when, and how it ended.

use std::{fmt, ops::Deref};

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Abi, Arch};
use crate::model::Text;

/// Which sandbox of a run. Tasks outside any sandbox are in [`SandboxId::OUTSIDE`].
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    JsonSchema,
    Serialize,
    Deserialize,
)]
#[serde(transparent)]
pub struct SandboxId(pub u32);

impl SandboxId {
    /// Stands for the tasks that are in no sandbox.
    pub const OUTSIDE: Self = Self(0);
}

impl fmt::Display for SandboxId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Who made a call: `vcpu`, `sentry`, `guest`, or the name of a program that no rule knows.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, Serialize, Deserialize,
)]
#[serde(transparent)]
pub struct Role(pub Text);

impl Role {
    /// Whether it is named `guest`. Any program may be, so this does not tell what the role is:
    /// ask its sandbox for its traits.
    pub fn is_guest(&self) -> bool {
        self.0 == "guest"
    }
}

impl From<&str> for Role {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl Deref for Role {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

vocabulary! {
    /// When in a sandbox's life. A plain command is all workload.
    pub Phase {
        Setup = "setup",
        Workload = "workload",
        Teardown = "teardown",
    }
}

vocabulary! {
    /// A kind of contact with the host kernel.
    pub Surface {
        Syscall = "syscall",
        Lsm = "lsm",
        Capability = "capability",
        IoUring = "io_uring",
        KvmExit = "kvm_exit",
        Path = "path",
        Kfunc = "kfunc",
        Netlink = "netlink",
        KvmRequest = "kvm_request",
        IoctlTarget = "ioctl_target",
    }
}

vocabulary! {
    /// How an event ended.
    pub Outcome {
        Ok = "ok",
        /// Kernel code ran and returned an errno. On other surfaces: a denial.
        Error = "error",
        /// Seccomp stopped it before its kernel code ran.
        Refused = "refused",
        /// Caught for the runtime to serve. Counted, but no part of the host footprint.
        Intercepted = "intercepted",
        /// Entered and never returned.
        Unfinished = "unfinished",
        /// Entered; the mode does not see how it ended.
        Entered = "entered",
    }
}

impl Outcome {
    /// Whether the call's own code ran in the host kernel.
    pub fn reached_kernel(self) -> bool {
        !matches!(self, Self::Refused | Self::Intercepted)
    }
}

vocabulary! {
    /// What a seccomp filter did with a call that it refused, strictest first.
    pub Action {
        KillProcess = "kill_process",
        KillThread = "kill_thread",
        Trap = "trap",
        Errno = "errno",
        /// Handed to a supervisor, which answered in the kernel's place.
        Notify = "notify",
        /// Handed to a tracer, which skipped the call, or was not there.
        Trace = "trace",
    }
}

impl Action {
    /// Whether it ends the thread or its process.
    pub fn kills(self) -> bool {
        matches!(self, Self::KillProcess | Self::KillThread)
    }

    /// Whether the thread is killed or sent SIGSYS, and does not simply see its call fail.
    pub(crate) fn stops_thread(self) -> bool {
        self.kills() || self == Self::Trap
    }
}

/// Everything that tells one row from another. Each event is in exactly one row of its surface.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, JsonSchema, Serialize, Deserialize,
)]
pub struct Row {
    /// The sandbox whose task did it.
    pub sandbox: SandboxId,
    /// That task's role.
    pub role: Role,
    /// When in the sandbox's life.
    pub phase: Phase,
    /// The step of the scenario, under `run`.
    pub step: Option<Text>,
    /// The kind of contact with the kernel.
    pub surface: Surface,
    /// The syscall, hook, capability or exit.
    pub name: Text,
    /// Syscalls only.
    pub abi: Option<Abi>,
    /// The argument that picks the kernel code, such as `KVM_RUN`.
    pub detail: Option<Text>,
    /// How it ended.
    pub outcome: Outcome,
    /// With [`Outcome::Error`], and with [`Action::Errno`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub errno: Option<Text>,
    /// With [`Outcome::Refused`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
    /// Whether the thread had a seccomp filter when it made the call.
    #[serde(default)]
    pub filtered: bool,
}

impl Row {
    /// Its name, foreign ABI and detail: `ioctl KVM_RUN`, or `getpid [i386]`.
    pub fn call(&self) -> String {
        super::names::call(&self.name, self.abi, self.detail.as_deref())
    }

    /// The name of a path, or the role of a program, that there was no room to keep.
    pub const OTHER: &str = "(other)";
    /// The name of a syscall number that there was no room to keep.
    pub const OTHER_SYSCALL: &str = "syscall_other";

    /// A successful, unfiltered workload event outside any sandbox; a base for struct updates.
    pub fn new(role: &str, surface: Surface, name: &str) -> Self {
        Self {
            sandbox: SandboxId::OUTSIDE,
            role: role.into(),
            phase: Phase::Workload,
            step: None,
            surface,
            name: name.into(),
            abi: (surface == Surface::Syscall).then_some(Arch::default().native_abi()),
            detail: None,
            outcome: Outcome::Ok,
            errno: None,
            action: None,
            filtered: false,
        }
    }
}
