//! The gates between a sandbox and the kernel, apart from seccomp and capabilities.
//!
//! Nothing here names the host or its addresses. In each map, a
//! missing key means that the recorder did not look, which is not the same as "no".

use std::collections::{BTreeMap, BTreeSet};

use observatory_support::vocabulary;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Abi, Role};
use crate::model::Text;

/// How the host's kernel is built and set up.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    /// What `uname -v` prints. Debian gives its package's version there.
    pub version: Text,
    /// Ubuntu's /proc/version_signature, which ends with the upstream version.
    pub signature: Option<Text>,
    /// Tells one build of a release from another.
    pub build_id: Option<Text>,
    /// The calling conventions that it is not built for.
    pub missing_abis: BTreeSet<Abi>,
    /// By the name of an interface.
    pub code: BTreeMap<Text, Presence>,
    /// `None` where this kernel has no such setting.
    pub sysctls: BTreeMap<Text, Option<i64>>,
    /// Whether KVM's `nested`, `sev` and `tdx` are switched on. It is empty if KVM is not loaded.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kvm: BTreeMap<Text, bool>,
    /// What is loaded, and what could be.
    pub modules: Modules,
    /// The types of the file systems that are mounted where the recorder runs.
    pub file_systems: BTreeSet<Text>,
}

/// The state of the kernel's modules.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub struct Modules {
    /// Names are spelt with `_`, as /proc/modules spells them.
    pub loaded: BTreeSet<Text>,
    /// Those that modprobe is set up never to load.
    pub blocked: BTreeSet<Text>,
    /// Whether no further module can be loaded at all.
    pub disabled: bool,
}

vocabulary! {
    /// Whether an interface's code is in the kernel.
    pub Presence {
        /// Built in, or loaded.
        Present = "present",
        Loadable = "loadable",
        /// It is a module that is not loaded, and cannot be.
        Blocked = "blocked",
        Absent = "absent",
    }
}

/// The devices, files and mounts that the threads of one role have access to. A role has several
/// of these if its threads differ.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub struct Gates {
    /// `None` outside any sandbox, where it speaks for every program.
    pub role: Option<Role>,
    /// The capability bounding set: the most that an exec can grant.
    pub bounding: u64,
    /// Whether the thread is root in its own user namespace.
    pub is_root: bool,
    /// Whether a program in its view is setuid root or has file capabilities. `None` where that could
    /// grant nothing, or the search did not finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub has_setuid: Option<bool>,
    /// Whether a user namespace around it has used up its limit on further ones.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub lacks_user_namespaces: bool,
    /// The kinds of device, and the interfaces with files, that only their modes keep it from.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub for_root: BTreeSet<Text>,
    /// By kind, such as `kvm` or `block`.
    pub devices: BTreeMap<Text, DeviceAccess>,
    /// The kinds of device, ring and socket that it had open.
    pub held: BTreeSet<Text>,
    /// By the name of an interface: whether one of its files can be written.
    pub files: BTreeMap<Text, bool>,
    /// The types of the file systems that are mounted in its view.
    pub file_systems: BTreeSet<Text>,
    /// The host's sensitive folders that are mounted in its view.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub host_mounts: BTreeSet<HostMount>,
}

/// A folder of the host that a sandbox has mounted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema, Serialize, Deserialize)]
pub struct HostMount {
    /// Its path on the host.
    pub folder: Text,
    /// Its path in the sandbox.
    pub at: Text,
    /// Whether the mount allows writing. The files' modes may still forbid it.
    pub is_writable: bool,
}

/// What a sandbox's mounts show it of the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub struct View {
    /// The host's folders and files, less those that follow from the mount above them.
    pub mounts: BTreeSet<HostMount>,
    /// The places inside those at which something else is mounted.
    pub covered: BTreeSet<Text>,
    /// Well-known paths of credentials that the host has. Each has the path in the sandbox of a file of
    /// it that its mounts and that file's mode let the sandbox read, if there is one.
    pub credentials: BTreeMap<Text, Option<Text>>,
    /// Whether its network namespace has a device other than a loopback.
    pub has_network: Option<bool>,
}

/// What stands between a role and one kind of device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceAccess {
    /// Whether it has a node that it may open. `None` if its /dev could not be read whole.
    pub node: Option<bool>,
    /// Whether the device cgroup lets it open that node or, with no node, one that it makes.
    pub allowed: Option<bool>,
}
