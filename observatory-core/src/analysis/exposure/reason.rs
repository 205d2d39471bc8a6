//! Why a gate is open, closed or unknown. `output::exposure` has the words for each.

use std::collections::BTreeSet;

use schemars::JsonSchema;

use super::interface::{Interface, KvmFeature};
use crate::{
    analysis::call::Call,
    model::{Abi, Role, Text},
};

/// The reasons for one answer.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct Why {
    /// The roles that the guest would first have to take over. It is empty if the guest needs none.
    pub(crate) for_roles: BTreeSet<Role>,
    pub(crate) reasons: Vec<Reason>,
}

/// A capability's name, such as `CAP_NET_RAW`.
type Capability = &'static str;
/// A kind of device, as the table of interfaces names it.
type Device = &'static str;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// These roles were seen to use these calls, files or hooks.
    Used {
        roles: BTreeSet<Role>,
        names: BTreeSet<Text>,
    },

    /// It is closed to the guest's other threads, and open to those of these names.
    OnlyIn(BTreeSet<Text>),
    NoFilter,
    FilterLost,
    Allowed(Call, Abi),
    Refused(Vec<Call>),
    /// The filter leaves this syscall to a tracer or a supervisor, or is too hard to analyse.
    Undecided(String),
    ByMultiplexer {
        abi: Abi,
        multiplexer: String,
        call: Call,
    },
    ByIoUring(Call),

    Has(Capability),
    Lacks(Vec<Capability>),
    HasOnlyInOwnNamespace(Capability),
    HasOnlyOverOwnNetwork(Capability),
    UserNamespaceGrants(Capability),
    NoUserNamespace,
    SetuidGrants(Capability),
    SetuidUnread,
    SetuidOpens,
    UserNamespacesUsedUp,
    /// The label of a policy that is not evaluated.
    PolicyMayClose(Text),
    AppArmorLimitsUserNamespaces,
    LandlockDenies,
    CanUndo,

    KvmLacks(KvmFeature),
    VmLacks(KvmFeature),
    VmHas(KvmFeature),
    VmMayHave(KvmFeature),
    OnlyFor(&'static str),
    Sysctl {
        name: String,
        value: i64,
    },

    ModuleLoadable(&'static str),
    ModuleBlocked(&'static str),
    NotBuilt,

    HoldsDescriptor,
    CanOpen(Device),
    NoNode(Device),
    CanMakeNode(Device),
    CanMountDev,
    DeviceCgroupDenies,
    DevUnread,
    DeviceCgroupUnread,

    CanWrite(&'static Interface),
    CannotWrite(&'static Interface),
    CanChangeMounts,

    /// These four have the type of a file system.
    Mounted(String),
    MountedOnHost(String),
    NotMounted(String),
    CanMount(String),

    KernelNotRecorded,
    GatesNotRecorded,
    MountsNotRecorded,
    ThreadsNotRecorded,
}
