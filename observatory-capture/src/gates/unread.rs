//! The ways in which a gate can stay unknown. Each is a gap.

use observatory_core::{
    files::Record,
    model::{Gap, GapKind, SandboxId},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Unread {
    Task,
    Mounts,
    DeviceNodes,
    Files,
    DeviceCgroup,
    DeviceProgram,
    Hung,
    TooBusy,
    ForeignProc,
    Sysctls,
}

impl Unread {
    /// With no `sandbox`, it touches all of them.
    pub(crate) fn gap(self, sandbox: Option<SandboxId>) -> Record {
        let why = match self {
            Self::Task => {
                "the sandbox's devices and mounts could not be read; that needs CAP_SYS_PTRACE"
            }
            Self::Mounts => "the sandbox's table of mounts could not be read whole",
            Self::DeviceNodes => "the sandbox's /dev could not be read whole",
            Self::Files => "it could not be told which of the host's files the sandbox can write",
            Self::DeviceCgroup => {
                "the sandbox's device cgroup could not be read; that needs CAP_SYS_ADMIN, \
                 CAP_NET_ADMIN and the host's pid namespace"
            }
            Self::DeviceProgram => {
                "the sandbox's device cgroup has a program that was not understood"
            }
            Self::Hung => "reading the sandbox's devices and mounts hung",
            Self::TooBusy => "too much else was waiting to read the sandbox's devices and mounts",
            Self::ForeignProc => {
                "the sandbox's devices and mounts could not be read, because /proc belongs to another \
                 pid namespace; mount a new /proc"
            }
            Self::Sysctls => "some of the host's sysctls could not be read",
        };
        Record::Gap(Gap { sandbox, ..Gap::new(GapKind::UnreadGates, why) })
    }
}
