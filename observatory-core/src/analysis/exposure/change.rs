//! The changes that an operator can make to close an interface.

use super::{
    filter::multiplexer,
    interface::{Interface, Setting},
};
use crate::{analysis::seccomp::io_uring_can, model::Arch};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    /// Refuse the interface's calls, and those that get round such a rule.
    Refuse(&'static Interface),
    Drop(Vec<&'static str>),
    NoNewPrivileges,
    Set(&'static Setting),
    /// Remove the nodes of this kind of device, and deny it in the device cgroup.
    RemoveDevice(&'static str),
    /// Take the interface's files out of the sandbox's view, or make them read-only.
    ProtectFiles(&'static Interface),
    BlockModule(&'static str),
    /// Do not offer the guest the processor's virtualisation.
    NestingOff,
}

impl Change {
    /// Whether it changes the host, and so binds every other program on it too.
    pub(crate) fn is_host_wide(&self) -> bool {
        matches!(self, Self::Set(_) | Self::BlockModule(_))
    }

    /// Whether it must also refuse calls that are not the interface's own.
    pub(super) fn refuses_more(&self, arch: Arch) -> bool {
        matches!(self, Self::Refuse(interface) if !bypasses(interface, arch).is_empty())
    }
}

/// The calls that get round a rule for one of the interface's.
pub(crate) fn bypasses(interface: &Interface, arch: Arch) -> Vec<String> {
    let names = || interface.calls.iter().map(|call| call.name.as_str());
    let multiplexer = names().find_map(|name| multiplexer(arch, name));
    multiplexer
        .map(|(_, call)| call.name)
        .into_iter()
        .chain(names().any(io_uring_can).then(|| "io_uring_setup".into()))
        .collect()
}

/// The fewest changes that close an interface together. Mostly, that is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fix {
    /// The sandbox's, on which the ways around a rule depend.
    pub(crate) arch: Arch,
    pub(crate) changes: Vec<Change>,
    /// Whether the sandbox was seen to use what they take away. `None` if that could not be seen.
    pub used: Option<bool>,
}
