//! The changes that an operator can make to close an interface.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::json;

use super::{
    filter::multiplexer,
    interface::{Interface, Setting},
};
use crate::{
    analysis::seccomp::io_uring_can,
    model::phrase::{join, some_of},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// Refuse the interface's calls, and those that get round such a rule.
    Refuse(&'static Interface),
    Drop(Vec<&'static str>),
    Set(&'static Setting),
    /// Remove the nodes of this kind of device, and deny it in the device cgroup.
    RemoveDevice(&'static str),
    /// Take the interface's files out of the sandbox's view, or make them read-only.
    ProtectFiles(&'static Interface),
    BlockModule(&'static str),
}

impl Change {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Refuse(_) => "seccomp",
            Self::Drop(_) => "capability",
            Self::Set(_) => "sysctl",
            Self::RemoveDevice(_) => "device",
            Self::ProtectFiles(_) => "mount",
            Self::BlockModule(_) => "module",
        }
    }

    /// Whether it changes the host, and so binds every other program on it too.
    pub fn is_host_wide(&self) -> bool {
        matches!(self, Self::Set(_) | Self::BlockModule(_))
    }

    /// Whether it must also refuse calls that are not the interface's own.
    pub(super) fn refuses_more(&self) -> bool {
        matches!(self, Self::Refuse(interface) if !bypasses(interface).is_empty())
    }
}

/// The calls that get round a rule for one of the interface's.
fn bypasses(interface: &Interface) -> Vec<&'static str> {
    let names = || interface.calls.iter().map(|call| call.name.as_str());
    let multiplexer = names().find_map(multiplexer).map(|(name, _)| name);
    multiplexer.into_iter().chain(names().any(io_uring_can).then_some("io_uring_setup")).collect()
}

fn node(kind: &str) -> &str {
    match kind {
        "kvm" => "/dev/kvm",
        "fuse" => "/dev/fuse",
        "tun" => "/dev/net/tun",
        "userfaultfd" => "/dev/userfaultfd",
        "vhost" => "a vhost device",
        "block" => "a block device",
        _ => "a further character device",
    }
}

/// How a sentence names a kind of device.
pub(super) struct Device<'a>(pub &'a str);

impl fmt::Display for Device<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(node(self.0))
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refuse(interface) => {
                write!(f, "refuse {} in seccomp", some_of(&interface.calls, 4))?;
                match bypasses(interface) {
                    none if none.is_empty() => Ok(()),
                    others => write!(f, ", and also {}", join(others, " and ")),
                }
            }
            Self::Drop(capabilities) => write!(f, "drop {}", join(capabilities, " and ")),
            Self::Set(Setting { name, value }) => write!(f, "set {name}={value} on the host"),
            Self::RemoveDevice(kind) => match node(kind).strip_prefix("a ") {
                Some(class) => write!(f, "remove each {class}, and deny it in the device cgroup"),
                None => write!(f, "remove {}, and deny it in the device cgroup", node(kind)),
            },
            Self::ProtectFiles(interface) => match &interface.files[..] {
                [file] => write!(f, "mount {file} read-only"),
                _ => f.write_str("do not mount the container engine's socket"),
            },
            Self::BlockModule(name) => write!(f, "add `install {name} /bin/false` to modprobe.d"),
        }
    }
}

impl Serialize for Change {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = match self {
            Self::Refuse(interface) => {
                let calls = interface.calls.iter().map(ToString::to_string);
                let calls = calls.chain(bypasses(interface).into_iter().map(String::from));
                json!({"interface": interface.name, "calls": Vec::from_iter(calls)})
            }
            Self::Drop(capabilities) => json!({"capabilities": capabilities}),
            Self::Set(Setting { name, value }) => json!({"sysctl": name, "value": value}),
            Self::RemoveDevice(kind) => json!({"device": kind}),
            Self::ProtectFiles(interface) => json!({"files": interface.files}),
            Self::BlockModule(name) => json!({"module": name}),
        };
        fields["kind"] = self.kind().into();
        fields.serialize(serializer)
    }
}

/// The fewest changes that close an interface together. Mostly, that is one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fix {
    pub changes: Vec<Change>,
    /// Whether the sandbox was seen to use what they take away. `None` if that could not be seen.
    pub used: Option<bool>,
}

impl Fix {
    pub fn words(&self) -> String {
        join(&self.changes, "; and ")
    }
}

impl fmt::Display for Fix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let usage = match self.used {
            Some(true) => "in use",
            Some(false) => "not seen in use",
            None => "its use could not be seen",
        };
        write!(f, "{} ({usage})", self.words())
    }
}

impl Serialize for Fix {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let kind = join(self.changes.iter().map(Change::kind), "+");
        json!({"kind": kind, "change": self.words(), "used": self.used, "steps": self.changes})
            .serialize(serializer)
    }
}
