//! Spells out a role's filters and privileges as items, so that more items is always more exposure.

use strum::VariantArray;

use super::value::Value;
use crate::{
    analysis::{
        item::{Item, Kind},
        seccomp::{Access, Ceiling},
    },
    files::upgrade,
    model::{Namespace, Privileges, Role, Text, names},
};

/// The privilege of having a thread with no filter.
pub(super) const NO_SECCOMP: &str = "no-seccomp";
/// The privilege of not having `no_new_privs` set.
const NEW_PRIVS: &str = "new-privs";
/// Has the number as its term.
pub(super) const UID: &str = "uid";
/// Has the LSM label as its term.
pub(super) const LABEL: &str = "label";

fn shared(namespace: Namespace) -> String {
    format!("host-{namespace}-namespace")
}

/// Every name that a privilege may have, but those of capabilities newer than us.
pub(super) fn privilege_names() -> Vec<String> {
    let fixed = [NO_SECCOMP, NEW_PRIVS, UID, LABEL].into_iter().chain(names::capabilities());
    fixed.map(String::from).chain(Namespace::VARIANTS.iter().copied().map(shared)).collect()
}

pub(super) fn privileges(
    role: &Role,
    privileges: &Privileges,
    filtered: bool,
) -> Vec<(Item, Value)> {
    let item = |name: Text| Item::new(Kind::Privilege, Some(role), name);
    let namespaces = Namespace::VARIANTS.iter().filter(|ns| !privileges.namespaces.contains(ns));
    let held = names::capabilities_in(privileges.capabilities)
        .chain(namespaces.map(|&namespace| shared(namespace).into()))
        .chain((!filtered).then(|| NO_SECCOMP.into()))
        .chain((!privileges.no_new_privs).then(|| NEW_PRIVS.into()));
    let settings =
        [(UID, Some(privileges.uid.to_string().into())), (LABEL, privileges.label.clone())];
    let settings = settings
        .into_iter()
        .filter_map(|(name, setting)| Some((item(name.into()), Value::Term(setting?))));
    held.map(|name| (item(name), Value::Outright)).chain(settings).collect()
}

pub(super) fn allowances(role: &Role, ceiling: &Ceiling) -> Vec<(Item, Value)> {
    let mut allowances = Vec::new();
    for &abi in ceiling.arch().abis() {
        // Where a filter lets unknown numbers through, older baselines have no line for a call that
        // was one of them.
        let unnamed = ceiling.other_numbers(abi);
        let is_listed = |name: &Text| {
            !((unnamed.some_allowed || unnamed.some_undecided) && upgrade::was_a_number(name))
        };
        for (name, rule) in ceiling.calls(abi).iter().filter(|(name, _)| is_listed(name)) {
            let item = Item { abi: Some(abi), ..Item::new(Kind::Allow, Some(role), name.clone()) };
            let values = match rule.access {
                Access::Refused => Vec::new(),
                Access::Conditional => rule.terms().iter().cloned().map(Value::When).collect(),
                Access::Undecided => vec![Value::Undecided],
                Access::Allowed => vec![Value::Outright],
            };
            allowances.extend(values.into_iter().map(|value| (item.clone(), value)));
        }
    }
    allowances
}
