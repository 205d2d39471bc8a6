//! The reasons and changes of an exposure, in words.

use std::fmt;

use observatory_support::phrase::{join, some_of};
use serde::{Serialize, Serializer};

use crate::analysis::exposure::{
    Change, Exposure, Fix, Interface, Reason, Risk, Setting, State, Why, bypasses,
};
use crate::model::Arch;

impl Exposure {
    /// The state, as a table shows it.
    pub fn label(&self) -> &'static str {
        match self.state {
            State::Open if self.after_takeover => "open after takeover",
            state => state.into(),
        }
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Privileged { capabilities, .. } if capabilities.is_empty() => {
                f.write_str("it can open a disk of the host")
            }
            Self::Privileged { capabilities, has_disk } => {
                let disk = if *has_disk { ", and a disk of the host" } else { " on the host" };
                write!(f, "it has {}{disk}", some_of(capabilities, 1))
            }
            Self::HostMount { mount, .. } => {
                let access = if mount.is_writable { "writable" } else { "read-only" };
                write!(f, "the host's {} is mounted at {}, {access}", mount.folder, mount.at)
            }
            Self::RuntimeSocket => f.write_str("it can connect to a container engine's socket"),
            Self::HostNamespace(shared) => {
                let noun = if shared.len() == 1 { "namespace" } else { "namespaces" };
                write!(f, "it shares the host's {} {noun}", join(shared, ", "))
            }
            Self::NoSeccomp => Reason::NoFilter.fmt(f),
        }
    }
}

impl Why {
    /// The first reason without its particulars, so that several interfaces can share it.
    pub(super) fn briefly(&self) -> String {
        let first = match self.reasons.first() {
            None => String::new(),
            Some(Reason::Refused(_)) => "seccomp refuses the calls".into(),
            Some(Reason::NoNode(_)) => "it has no node that it can open".into(),
            Some(Reason::ModuleBlocked(_)) => "the module cannot be loaded".into(),
            Some(reason) => reason.to_string(),
        };
        self.for_whom() + &first
    }

    fn for_whom(&self) -> String {
        match self.for_roles.is_empty() {
            true => String::new(),
            false => format!("for {}: ", some_of(&self.for_roles, 3)),
        }
    }
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.for_whom(), join(&self.reasons, "; "))
    }
}

impl Serialize for Why {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Used { roles, names } => {
                write!(f, "{} used {}", some_of(roles, 3), some_of(names, 3))
            }
            Self::OnlyIn(names) => write!(f, "only in {}", some_of(names, 3)),
            Self::NoFilter => f.write_str("it has no seccomp filter"),
            Self::FilterLost => f.write_str("its seccomp filter was lost"),
            Self::Allowed(call, abi) if abi.is_native() => write!(f, "seccomp allows {call}"),
            Self::Allowed(call, abi) => write!(f, "seccomp allows {call} on {abi}"),
            Self::Refused(calls) => write!(f, "seccomp refuses {}", some_of(calls, 3)),
            Self::Undecided(name) => write!(f, "the filter alone does not decide {name}"),
            Self::ByMultiplexer { abi, multiplexer, call } => {
                write!(f, "{abi}'s {multiplexer} gets round the rule for {call}")
            }
            Self::ByIoUring(call) => write!(f, "io_uring gets round the rule for {call}"),
            Self::Has(name) => write!(f, "it has {name}"),
            Self::Lacks(names) => write!(f, "it lacks {}", join(names, " and ")),
            Self::HasOnlyInOwnNamespace(name) => {
                write!(f, "it has {name} only in its own user namespace")
            }
            Self::HasOnlyOverOwnNetwork(name) => {
                write!(f, "its {name} does not hold over the host's network")
            }
            Self::UserNamespaceGrants(name) => write!(f, "a user namespace grants {name}"),
            Self::NoUserNamespace => f.write_str("it can make no user namespace for that"),
            Self::SetuidGrants(name) => {
                write!(f, "a setuid program or file capabilities in its view can grant {name}")
            }
            Self::SetuidUnread => f.write_str(
                "it may run setuid programs, and the recording does not say whether it has any",
            ),
            Self::SetuidOpens => {
                f.write_str("root can open it, and a setuid program is in its view")
            }
            Self::UserNamespacesUsedUp => {
                f.write_str("the user namespace around it allows no further one")
            }
            Self::PolicyMayClose(label) => {
                write!(f, "the LSM policy {label} was not evaluated, and may close it")
            }
            Self::AppArmorLimitsUserNamespaces => f.write_str(
                "AppArmor may deny that, since kernel.apparmor_restrict_unprivileged_userns is 1",
            ),
            Self::LandlockDenies => f.write_str("Landlock denies it"),
            Self::CanUndo => {
                f.write_str("it could undo that, since it may mount with the host's CAP_SYS_ADMIN")
            }
            Self::KvmLacks(feature) => write!(f, "the host's KVM has `{feature}` switched off"),
            Self::VmLacks(feature) => {
                write!(f, "the VM was made without `{feature}`, so only its VMM could use that")
            }
            Self::VmHas(feature) => write!(f, "the VM has `{feature}`"),
            Self::VmMayHave(feature) => {
                write!(f, "the recording does not say whether the VM was offered `{feature}`")
            }
            Self::OnlyFor(what) => write!(f, "{what} needs no capability"),
            Self::Sysctl { name, value } => write!(f, "{name} is {value}"),
            Self::ModuleLoadable(name) => write!(f, "the module {name} can be loaded"),
            Self::ModuleBlocked(name) => {
                write!(f, "the module {name} is not loaded, and cannot be")
            }
            Self::NotBuilt => f.write_str("this kernel is built without it"),
            Self::HoldsDescriptor => f.write_str("it holds a descriptor of it"),
            Self::CanOpen(kind) => write!(f, "it can open {}", device(kind, "a")),
            Self::NoNode(kind) => {
                write!(f, "it has no node for {} that it can open", device(kind, "a"))
            }
            Self::CanMakeNode(kind) => {
                write!(f, "it can make a node for {} with CAP_MKNOD", device(kind, "a"))
            }
            Self::CanMountDev => f.write_str("it can mount the host's /dev"),
            Self::DeviceCgroupDenies => f.write_str("the device cgroup denies it"),
            Self::DevUnread => f.write_str("its files could not all be searched for device nodes"),
            Self::DeviceCgroupUnread => f.write_str("its device cgroup could not be read"),
            Self::CanWrite(interface) => write!(f, "it can write to {}", files(interface)),
            Self::CannotWrite(interface) => write!(f, "it cannot write to {}", files(interface)),
            Self::CanChangeMounts => f.write_str("it can mount /proc again, or make it writable"),
            Self::Mounted(name) => write!(f, "{name} is mounted in its view"),
            Self::MountedOnHost(name) => {
                write!(f, "the host has {name} mounted, which may lie under its files")
            }
            Self::NotMounted(name) => write!(f, "no {name} is mounted"),
            Self::CanMount(name) => write!(f, "it can mount {name}"),
            Self::KernelNotRecorded => {
                f.write_str("the recording lacks the kernel's modules and settings")
            }
            Self::GatesNotRecorded => {
                f.write_str("the recording lacks this sandbox's devices and mounts")
            }
            Self::MountsNotRecorded => f.write_str("the recording lacks this sandbox's mounts"),
            Self::ThreadsNotRecorded => {
                f.write_str("the filters or privileges of some threads were not recorded")
            }
        }
    }
}

/// A kind of device that has one node goes by its path. Any other takes the `article`.
fn device(kind: &str, article: &str) -> String {
    match kind {
        "kvm" | "fuse" | "userfaultfd" => format!("/dev/{kind}"),
        "tun" => "/dev/net/tun".to_owned(),
        "vhost" | "block" => format!("{article} {kind} device"),
        _ => format!("{article} further character device"),
    }
}

fn files(interface: &Interface) -> &str {
    match &interface.files[..] {
        [file] => file,
        _ => "a container engine's socket",
    }
}

impl Change {
    fn write(&self, arch: Arch, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refuse(interface) => {
                write!(f, "refuse {} in seccomp", some_of(&interface.calls, 4))?;
                match bypasses(interface, arch) {
                    none if none.is_empty() => Ok(()),
                    others => write!(f, ", and also {}", join(others, " and ")),
                }
            }
            Self::Drop(capabilities) => write!(f, "drop {}", join(capabilities, " and ")),
            Self::NoNewPrivileges => f.write_str("set no_new_privs"),
            Self::Set(Setting { name, value }) => write!(f, "set {name}={value} on the host"),
            Self::RemoveDevice(kind) => {
                write!(f, "remove {}, and deny it in the device cgroup", device(kind, "each"))
            }
            Self::ProtectFiles(interface) => match &interface.files[..] {
                // Its neighbours, such as kernel/modprobe, also have a program run on the host.
                [_] => f.write_str("mount /proc/sys read-only"),
                _ => f.write_str("do not mount the container engine's socket"),
            },
            Self::NestingOff => f.write_str(
                "turn nesting off in the VMM, or load kvm_intel or kvm_amd with nested=0",
            ),
            Self::BlockModule(name) => write!(f, "add `install {name} /bin/false` to modprobe.d"),
        }
    }
}

impl Fix {
    /// The changes in words, without whether they would take away something in use.
    pub fn words(&self) -> String {
        join(
            self.changes.iter().map(|change| fmt::from_fn(|f| change.write(self.arch, f))),
            "; and ",
        )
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
