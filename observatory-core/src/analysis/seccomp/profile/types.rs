//! The keys of a profile.

use observatory_support::vocabulary;
use serde::{Deserialize, Serialize};

use crate::{
    analysis::seccomp::verdict::Verdict,
    model::{Abi, Action, Arch},
};

pub(crate) const EPERM: u16 = 1;
pub(crate) const ENOSYS: u16 = 38;

vocabulary! {
    pub(crate) RuleAction {
        Allow = "SCMP_ACT_ALLOW",
        Log = "SCMP_ACT_LOG",
        Errno = "SCMP_ACT_ERRNO",
        Trace = "SCMP_ACT_TRACE",
        Notify = "SCMP_ACT_NOTIFY",
        Trap = "SCMP_ACT_TRAP",
        Kill = "SCMP_ACT_KILL",
        KillThread = "SCMP_ACT_KILL_THREAD",
        KillProcess = "SCMP_ACT_KILL_PROCESS",
    }
}

impl RuleAction {
    pub(super) fn verdict(self, errno: Option<u16>) -> Verdict {
        match self {
            Self::Allow | Self::Log => Verdict::Allowed,
            Self::Errno => Verdict::Errno(errno.unwrap_or(EPERM)),
            Self::Trace => Verdict::Refused(Action::Trace),
            Self::Notify => Verdict::Refused(Action::Notify),
            Self::Trap => Verdict::Refused(Action::Trap),
            Self::Kill | Self::KillThread => Verdict::Refused(Action::KillThread),
            Self::KillProcess => Verdict::Refused(Action::KillProcess),
        }
    }
}

vocabulary! {
    pub(crate) Comparison {
        Equal = "SCMP_CMP_EQ",
        NotEqual = "SCMP_CMP_NE",
        Less = "SCMP_CMP_LT",
        LessOrEqual = "SCMP_CMP_LE",
        Greater = "SCMP_CMP_GT",
        GreaterOrEqual = "SCMP_CMP_GE",
        /// The argument, masked by `value`, equals `valueTwo`.
        MaskedEqual = "SCMP_CMP_MASKED_EQ",
    }
}

/// A seccomp profile, as OCI runtimes, Docker and Podman write it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Profile {
    pub(crate) default_action: RuleAction,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) default_errno_ret: Option<u16>,
    /// Podman's: an errno by name. Reading puts its number in `default_errno_ret`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) default_errno: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) architectures: Vec<String>,
    /// Docker's and Podman's: the architectures to open, for each kind of host.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) arch_map: Vec<ArchitectureGroup>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) flags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) listener_path: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) listener_metadata: Option<String>,
    #[serde(default)]
    pub(crate) syscalls: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ArchitectureGroup {
    pub architecture: String,
    #[serde(default)]
    pub sub_architectures: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Rule {
    #[serde(default)]
    pub names: Vec<String>,
    /// Docker's older form. Reading moves it into `names`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) name: Option<String>,
    pub action: RuleAction,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errno_ret: Option<u16>,
    /// Podman's: an errno by name. Reading puts its number in `errno_ret`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) errno: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<Argument>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// The rule applies only if all of this holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) includes: Option<Condition>,
    /// The rule does not apply if any of this holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) excludes: Option<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Argument {
    #[serde(default)]
    pub index: u8,
    pub op: Comparison,
    #[serde(default)]
    pub value: u64,
    #[serde(default)]
    pub value_two: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Condition {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caps: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arches: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_kernel: Option<String>,
}

/// What a profile calls an ABI.
pub(crate) fn architecture(abi: Abi) -> &'static str {
    abi.facts().profile_name
}

impl Profile {
    /// One that answers whatever these rules do not name with EPERM.
    pub(crate) fn allow_list(abis: impl IntoIterator<Item = Abi>, syscalls: Vec<Rule>) -> Self {
        Self {
            default_action: RuleAction::Errno,
            default_errno_ret: Some(EPERM),
            default_errno: None,
            architectures: abis.into_iter().map(|abi| architecture(abi).to_owned()).collect(),
            arch_map: Vec::new(),
            flags: None,
            listener_path: None,
            listener_metadata: None,
            syscalls,
        }
    }

    /// One that refuses nothing, on any ABI of these architectures.
    pub fn allowing_all(arches: &[Arch]) -> Self {
        Self {
            default_action: RuleAction::Allow,
            default_errno_ret: None,
            ..Self::allow_list(arches.iter().flat_map(|arch| arch.abis()).copied(), Vec::new())
        }
    }

    pub(crate) fn default_verdict(&self) -> Verdict {
        self.default_action.verdict(self.default_errno_ret)
    }
}

impl Rule {
    pub(crate) fn new(names: impl IntoIterator<Item = impl ToString>, action: RuleAction) -> Self {
        Self {
            names: names.into_iter().map(|name| name.to_string()).collect(),
            name: None,
            action,
            errno_ret: None,
            errno: None,
            args: Vec::new(),
            comment: None,
            includes: None,
            excludes: None,
        }
    }

    pub(crate) fn errno(names: impl IntoIterator<Item = impl ToString>, errno: u16) -> Self {
        Self { errno_ret: Some(errno), ..Self::new(names, RuleAction::Errno) }
    }

    pub(crate) fn verdict(&self) -> Verdict {
        self.action.verdict(self.errno_ret)
    }

    pub(crate) fn is_about(&self, syscall: &str) -> bool {
        self.names.iter().any(|name| name == syscall)
    }
}
