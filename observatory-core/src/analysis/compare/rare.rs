//! Calls that a runtime's own scheduler and allocator make in some runs and not in others.
//!
//! The lists are data, in observatory-core/data/noise. A comparison that one of them affects prints it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use observatory_support::files::input;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    analysis::item::Item,
    model::{Abi, Phase, Role, Surface, Text},
};

const FILES: [(&str, &str); 2] = [
    ("runc", include_str!("../../../data/noise/runc.toml")),
    ("runsc", include_str!("../../../data/noise/runsc.toml")),
];

static LISTS: LazyLock<Vec<RareList>> = LazyLock::new(|| {
    let parse =
        |(runtime, text)| input::parse_toml(text, runtime).expect("a test parses each list");
    FILES.into_iter().map(parse).collect()
});

#[derive(Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RareList {
    pub runtime: Text,
    #[serde(rename(deserialize = "group"))]
    pub groups: Vec<RareGroup>,
    /// The checks that the kernel makes inside a rare call. They are excused only beside that call.
    pub echoes: BTreeMap<Text, Vec<Text>>,
}

/// Calls that have one cause.
#[derive(Debug, PartialEq, JsonSchema, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RareGroup {
    pub why: Text,
    pub roles: BTreeSet<Role>,
    /// Empty for all phases.
    #[serde(default)]
    pub phases: BTreeSet<Phase>,
    /// Each as `[SURFACE] NAME [DETAIL]`. `mmap` is that call with no detail, and not `mmap PROT_EXEC`.
    pub calls: Vec<Text>,
}

impl RareList {
    /// Whether the kernel makes the check `echo` inside `call`, of the same role and phase.
    pub(super) fn explains(&self, call: &Item, echo: &Item) -> bool {
        let mut echoes = self.echoes.iter().filter(|(listed, _)| is_listed_as(call, listed));
        (&call.role, call.phase) == (&echo.role, echo.phase)
            && echoes.any(|(_, echoes)| echoes.iter().any(|listed| is_listed_as(echo, listed)))
    }

    /// Whether a row is a rare call of the runtime's, or a check that the kernel makes inside one.
    pub(super) fn has(runtime: &Text, item: &Item) -> bool {
        let (roles, phases) =
            (item.role.iter().cloned().collect(), item.phase.into_iter().collect());
        let is_echo = |list: &Self| {
            list.runtime == *runtime
                && list.groups.iter().any(|group| group.roles.is_superset(&roles))
                && list.echoes.values().flatten().any(|echo| is_listed_as(item, echo))
        };
        Self::covering(runtime, item, &roles, &phases).is_some() || LISTS.iter().any(is_echo)
    }

    /// The runtime's list, if it has this item for all these roles and phases.
    pub(super) fn covering(
        runtime: &Text,
        item: &Item,
        roles: &BTreeSet<Role>,
        phases: &BTreeSet<Phase>,
    ) -> Option<&'static Self> {
        let covers = |group: &RareGroup| {
            roles.is_subset(&group.roles)
                && (group.phases.is_empty() || phases.is_subset(&group.phases))
                && group.calls.iter().any(|listed| is_listed_as(item, listed))
        };
        LISTS.iter().find(|list| list.runtime == *runtime && list.groups.iter().any(covers))
    }
}

/// Whether an entry of a list names the item. An entry with no surface is a native syscall.
pub(crate) fn is_listed_as(item: &Item, entry: &str) -> bool {
    let named = entry.split_once(' ').and_then(|(first, rest)| Some((first.parse().ok()?, rest)));
    let (surface, call) = named.unwrap_or((Surface::Syscall, entry));
    let (name, detail) = call.split_once(' ').unzip();
    item.surface == Some(surface)
        && item.abi.is_none_or(Abi::is_native)
        && item.name == name.unwrap_or(call)
        && item.detail.as_deref() == detail
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::names::Detail;
    use crate::{analysis::primitive, model::Row};

    const MOST_CALLS: usize = 30;

    /// Every row that some list covers.
    fn listed() -> Vec<Row> {
        let groups = LISTS.iter().flat_map(|list| &list.groups);
        let pairs = groups.flat_map(|group| {
            group.roles.iter().flat_map(|role| group.calls.iter().map(move |call| (role, call)))
        });
        let row = |(role, call): (&Role, &Text)| {
            let mut words = call.split(' ');
            let row = Row::new(role, Surface::Syscall, words.next().unwrap());
            Row { detail: words.next().map(Text::from), ..row }
        };
        pairs.map(row).collect()
    }

    #[test]
    fn the_lists_are_short_and_name_real_calls() {
        for (list, (runtime, _)) in LISTS.iter().zip(FILES) {
            assert_eq!(list.runtime, runtime);
            assert!(list.groups.iter().map(|group| group.calls.len()).sum::<usize>() <= MOST_CALLS);
        }
        for row in listed() {
            assert!(Abi::X86_64.syscall_number(&row.name).is_some(), "{row:?}");
            let detail = row.detail.as_deref();
            let is_named = Detail::of(&row.name).and_then(|table| table.values(detail));
            assert!(is_named.is_some() || detail.is_none(), "{row:?}");
        }
    }

    #[test]
    fn no_list_covers_the_guest_or_a_call_behind_a_primitive() {
        let is_probed = |row: &Row| {
            let mut all = observatory_common::protocol::PROBES
                .into_iter()
                .filter_map(primitive::signature::of);
            all.any(|signature| signature.is_interface(row))
        };
        assert!(is_probed(&Row::new("sentry", Surface::Syscall, "ptrace")));
        assert!(!listed().is_empty());
        for echo in LISTS.iter().flat_map(|list| list.echoes.values().flatten()) {
            assert!(echo.starts_with("capability ") || echo.starts_with("lsm "), "{echo}");
        }
        for row in listed() {
            assert!(!["guest", "stub", "vcpu"].contains(&&*row.role), "{row:?}");
            assert!(!is_probed(&row), "{row:?}");
        }
    }
}
