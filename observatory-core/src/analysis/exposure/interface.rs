//! The table of interfaces, from observatory-core/data/interfaces.toml, which explains the keys.

use std::{collections::BTreeSet, sync::LazyLock};

use observatory_support::{phrase::suggest, vocabulary};
use serde::Deserialize;

use crate::{
    analysis::{
        call::Call,
        seccomp::{Access, SyscallRule},
    },
    model::{Arch, Kernel, Pattern, Row, Surface, Text, names::detail},
};

vocabulary! {
    /// A part of KVM that only some VMs have, as the parameters of KVM's modules name it.
    pub(crate) KvmFeature {
        Nested = "nested",
        Sev = "sev",
        Tdx = "tdx",
    }
}

/// Ubuntu's switch. While it is on, AppArmor's policy decides who gets a user namespace.
pub(super) const APPARMOR_LIMITS_USERNS: &str = "kernel.apparmor_restrict_unprivileged_userns";

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let text = include_str!("../../../data/interfaces.toml");
    let mut table: Table = toml::from_str(text).expect("a test parses it");
    for interface in &mut table.interface {
        let sockets =
            interface.calls.iter().filter(|call| call.name == "socket" && !interface.shared);
        let pairs = sockets.map(|call| Call { name: "socketpair".into(), ..call.clone() });
        let pairs = Vec::from_iter(pairs);
        interface.hooks.extend((!pairs.is_empty()).then(|| "socket_create".into()));
        interface.calls.extend(pairs);
        interface.calls.extend_from_slice(&interface.other_calls);
    }
    table
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    interface: Vec<Interface>,
}

/// A part of the kernel that a sandbox may be let into or kept out of, such as io_uring.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Interface {
    /// As `exposure` takes it.
    pub name: String,
    /// Whether ordinary programs do not need it, and kernel escapes have used it or its like.
    pub risky: bool,
    /// Why it is risky, or why it is not.
    pub reason: String,
    /// Kernel functions that exist only if its code is present.
    pub functions: Vec<String>,
    /// The module that holds its code, where that is not built in.
    pub module: Option<String>,
    /// The files through which it is reached.
    pub files: Vec<String>,
    /// The LSM hooks that its calls pass.
    pub hooks: Vec<String>,
    /// With the `other_calls`.
    pub(crate) calls: Vec<Call>,
    other_calls: Vec<Call>,
    pub(super) of_runtimes: bool,
    pub(super) shared: bool,
    pub(super) ways: Vec<Way>,
    pub(super) device: Option<String>,
    pub(super) held: Vec<String>,
    pub(super) rows: Vec<RowPattern>,
    pub(super) settings: Vec<Setting>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Way {
    pub sysctls: Vec<Bound>,
    pub capabilities: Vec<String>,
    pub scope: Scope,
    pub mounted: Option<String>,
    pub since: Option<(u32, u32)>,
    pub except_on: Vec<String>,
    pub only_for: Option<String>,
}

/// In which user namespace a capability must hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scope {
    #[default]
    Host,
    User,
    Network,
    Mount,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Bound {
    pub name: String,
    pub range: std::ops::RangeInclusive<i64>,
}

impl TryFrom<String> for Bound {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = |word: &str| word.parse().map_err(|_| text.clone());
        let (name, range) = match Vec::from_iter(text.split(' '))[..] {
            [name, "<=", most] => (name, i64::MIN..=number(most)?),
            [name, ">=", least] => (name, number(least)?..=i64::MAX),
            _ => return Err(text),
        };
        Ok(Self { name: name.to_owned(), range })
    }
}

/// A sysctl and a value for it.
#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Setting {
    pub name: String,
    pub value: i64,
}

impl TryFrom<String> for Setting {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.split_once('=').and_then(|(name, n)| Some((name, n.parse().ok()?)));
        parts.map(|(name, value)| Self { name: name.to_owned(), value }).ok_or_else(|| text.clone())
    }
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct RowPattern(pub Surface, pub Pattern);

impl TryFrom<String> for RowPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parts = text.split_once(' ').and_then(|(word, name)| Some((word.parse().ok()?, name)));
        parts.map(|(surface, name)| Self(surface, name.into())).ok_or_else(|| text.clone())
    }
}

/// No interface has the name that was given.
#[derive(Debug, thiserror::Error)]
#[error("there is no interface named `{name}`; {hint}")]
pub struct UnknownInterface {
    name: Text,
    hint: String,
}

impl Interface {
    /// Every interface that is known.
    pub fn all() -> &'static [Self] {
        &TABLE.interface
    }

    /// In any letter case, with `-` for `_`, and with or without a family's `af_`.
    pub fn named(word: &str) -> Result<&'static Self, UnknownInterface> {
        let wanted = word.trim().to_lowercase().replace('-', "_");
        let is_it = |it: &&Self| it.name == wanted || it.name.strip_prefix("af_") == Some(&wanted);
        Self::all().iter().find(is_it).ok_or_else(|| {
            let hint = suggest(&wanted, Self::all().iter().map(|it| it.name.as_str()));
            UnknownInterface { name: word.into(), hint }
        })
    }

    /// One that the code itself relies on.
    pub(crate) fn builtin(name: &str) -> &'static Self {
        Self::all().iter().find(|it| it.name == name).expect("a test looks each one up")
    }

    /// Every sysctl that a gate reads.
    pub fn sysctls() -> BTreeSet<&'static str> {
        let ways = Self::all().iter().flat_map(|interface| &interface.ways);
        let gates = ways.flat_map(|way| &way.sysctls).map(|bound| bound.name.as_str());
        gates.chain([APPARMOR_LIMITS_USERNS]).collect()
    }

    /// The calls that are not some other interface's.
    pub(crate) fn own_calls(&self) -> &[Call] {
        &self.calls[..self.calls.len() - self.other_calls.len()]
    }

    /// False if it is reached by calls, and no ABI of the architecture has one of them.
    pub(crate) fn exists_on(&self, arch: Arch) -> bool {
        let exists =
            |call: &Call| arch.abis().iter().any(|abi| abi.syscall_number(&call.name).is_some());
        self.calls.is_empty() || self.calls.iter().any(exists)
    }

    /// Whether a seccomp rule can close it without taking every socket away.
    pub(crate) fn has_own_calls(&self) -> bool {
        let is_any_socket = |call: &Call| call.name == "socket" && call.fields.is_empty();
        !self.calls.is_empty() && !self.calls.iter().any(is_any_socket)
    }

    /// A sysctl of this kernel that keeps callers without a capability from it, and its value.
    pub(crate) fn closing_sysctl(&self, kernel: &Kernel) -> Option<(&str, i64)> {
        self.ways.iter().flat_map(|way| &way.sysctls).find_map(|Bound { name, range }| {
            let value = (*kernel.sysctls.get(name.as_str())?)?;
            (!range.contains(&value)).then_some((name.as_str(), value))
        })
    }

    /// Whether its files are in /proc. Otherwise they are sockets.
    pub fn is_in_proc(&self) -> bool {
        self.files.first().is_some_and(|file| file.starts_with("/proc/"))
    }

    pub(super) fn is_touched_by(&self, row: &Row) -> bool {
        // Anyone may read such a file. The interface is writing it.
        let only_reads =
            row.surface == Surface::Path && !self.files.is_empty() && row.detail.is_none();
        let is_listed =
            |RowPattern(on, name): &RowPattern| *on == row.surface && name.matches(&row.name);
        !self.shared && self.own_calls().iter().any(|call| call.matches(row))
            || !only_reads && self.rows.iter().any(is_listed)
    }
}

impl SyscallRule {
    /// The interfaces that a syscall may lead to, as far as its seccomp rule alone tells. One that needs
    /// a certain argument, as af_packet needs `socket(AF_PACKET)`, is named only if the rule passes it.
    pub fn interfaces(&self, syscall: &str) -> Vec<&'static str> {
        let passes =
            |call: &Call| match (self.access, call.parts().flatten().next(), self.details()) {
                (Access::Refused, ..) => false,
                (Access::Conditional, Some(argument), Some(passing)) => passing
                    .iter()
                    .any(|it| detail::parts(it).flatten().any(|part| part == argument)),
                _ => true,
            };
        let is_behind = |interface: &&Interface| {
            interface.has_own_calls()
                && interface.own_calls().iter().any(|call| call.name == syscall && passes(call))
        };
        Interface::all().iter().filter(is_behind).map(|it| it.name.as_str()).collect()
    }
}
