//! How each probe shows on the host, from observatory-core/data/signatures.toml, which explains the keys.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

use crate::{
    analysis::call::Call,
    model::{Primitive, Role, RoleTraits, Row, Surface, Text},
};

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../data/signatures.toml")).expect("a test parses it")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    probe: BTreeMap<String, Signature>,
    machinery: BTreeMap<String, BTreeMap<Role, Vec<Call>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Signature {
    pub calls: Vec<Call>,
    own_calls: Vec<Call>,
    pub path: Option<Text>,
    pub permitted: Vec<Text>,
    pub symbol: Option<String>,
    pub nested: bool,
}

impl Signature {
    /// Whether the row is the interface itself, whoever used it and whenever.
    pub(crate) fn is_interface(&self, row: &Row) -> bool {
        self.calls.iter().any(|call| call.matches_any_socket_type(row))
            || row.surface == Surface::Path && self.path.as_ref() == Some(&row.name)
    }

    /// Whether a row of the probe's own step is evidence. `traits` are those of the row's role.
    pub(crate) fn is_evidence(&self, row: &Row, traits: RoleTraits) -> bool {
        let found_nothing = row.errno.as_deref() == Some("ENOENT");
        self.is_interface(row)
            || traits.untrusted
                && !found_nothing
                && self.own_calls.iter().any(|call| call.matches_any_socket_type(row))
    }
}

pub(crate) fn of(probe: &str) -> Option<&'static Signature> {
    TABLE.probe.get(probe)
}

impl Row {
    /// Whether the runtime makes this call for its own ends.
    pub fn is_machinery_of(&self, runtime: &str) -> bool {
        let calls = TABLE.machinery.get(runtime).and_then(|roles| roles.get(&self.role));
        calls.into_iter().flatten().any(|call| call.matches_any_socket_type(self))
    }
}

impl Primitive {
    /// The kernel symbol that shows whether the code behind this probe is loaded.
    pub fn symbol(probe: &str) -> Option<&'static str> {
        of(probe)?.symbol.as_deref()
    }

    /// Every kernel symbol that shows whether the code behind a probe is loaded.
    pub fn symbols() -> impl Iterator<Item = &'static str> {
        TABLE.probe.values().filter_map(|signature| signature.symbol.as_deref())
    }
}

#[cfg(test)]
mod tests {
    use observatory_common::protocol::PROBES;

    use super::*;
    use crate::model::Abi;
    use crate::model::names::Detail;

    #[test]
    fn every_probe_has_a_signature_of_real_syscalls() {
        assert_eq!(TABLE.probe.len(), PROBES.len());
        for signature in PROBES.map(|probe| of(probe).unwrap()) {
            let calls: Vec<_> = signature.calls.iter().chain(&signature.own_calls).collect();
            let is_on_arm =
                calls.iter().any(|call| Abi::Aarch64.syscall_number(&call.name).is_some());
            assert!(is_on_arm || calls[0].name == "modify_ldt", "{calls:?}");
            for call in calls {
                assert!(Abi::X86_64.syscall_number(&call.name).is_some(), "{}", call.name);
                if let Some(detail) = &call.detail() {
                    let values = Detail::of(&call.name).unwrap().values(Some(detail));
                    assert!(values.is_some(), "{detail}");
                }
            }
        }
    }
}
