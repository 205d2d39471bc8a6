//! The calls that a profile should allow, whatever its format.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use observatory_support::files::input;
use serde::Deserialize;

use crate::{
    analysis::{
        call::Call,
        seccomp::profile::{Argument, Comparison, Rule, RuleAction},
    },
    model::{
        Abi, Row, Text,
        names::{Detail, detail},
    },
};

/// Calls that a profile needs although a recording may not show them.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unseen {
    pub always: Vec<Call>,
    pub runc: Vec<Call>,
}

pub(crate) static UNSEEN: LazyLock<Unseen> = LazyLock::new(|| {
    input::parse_toml(include_str!("../../../data/unseen.toml"), "unseen.toml")
        .expect("a test reads the built-in list")
});

/// `args[index] & mask == value`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Test {
    pub index: u8,
    pub mask: u64,
    pub value: u64,
}

/// One way in which a syscall may be called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Alternative {
    /// The detail that the tests stand for.
    pub comment: String,
    pub tests: Vec<Test>,
}

impl Alternative {
    fn new(detail: &Detail, values: &[u64]) -> Self {
        let first = &detail.fields[0];
        let fields = detail.fields.iter().zip(values);
        Self {
            comment: match detail.name(values) {
                Some(name) => name.to_string(),
                None => format!("none of {}", first.name(first.mask, 0)),
            },
            tests: fields
                .map(|(field, value)| Test {
                    index: field.arg,
                    mask: field.mask,
                    value: value & field.mask,
                })
                .collect(),
        }
    }

    /// `None` if no filter can test for this detail.
    pub(crate) fn of_detail(abi: Abi, name: &str, text: Option<&str>) -> Option<Self> {
        let detail = detail::testable(abi, name)?;
        Some(Self::new(detail, &detail.values(text)?))
    }

    /// Makes a rule apply only to this way of calling.
    pub(crate) fn narrow(&self, mut rule: Rule) -> Rule {
        // Always masked: libseccomp's "equal" compares 64 bits, and a C library may sign-extend an int.
        let op = Comparison::MaskedEqual;
        let argument =
            |&Test { index, mask, value }| Argument { index, op, value: mask, value_two: value };
        rule.args = self.tests.iter().map(argument).collect();
        rule.comment = Some(self.comment.clone());
        rule
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Arguments {
    Any,
    /// The value of each field, for each detail that was seen.
    Only(BTreeSet<Vec<u64>>),
}

#[derive(Debug)]
pub(crate) struct Policy {
    /// One for each architecture that the profile is for.
    natives: BTreeSet<Abi>,
    calls: BTreeMap<Text, Arguments>,
    /// Calls that no profile can allow, since profiles go by name.
    pub unnamed: BTreeSet<Text>,
    pub abis: BTreeSet<Abi>,
}

impl Policy {
    pub(crate) fn new(natives: BTreeSet<Abi>) -> Self {
        Self { natives, calls: BTreeMap::new(), unnamed: BTreeSet::new(), abis: BTreeSet::new() }
    }

    pub(crate) fn allow_row(&mut self, row: &Row) {
        row.abi.inspect(|&abi| self.allow(abi, &row.name, row.detail.as_deref()));
    }

    /// Takes one of the lists of [`UNSEEN`], and gives the syscalls that it added.
    pub(crate) fn allow_unseen<'a>(
        &mut self,
        list: impl IntoIterator<Item = &'a Call>,
    ) -> Vec<&'a str> {
        let mut added = Vec::new();
        for call in list {
            let was_allowed = self.allows(&call.name);
            for abi in self
                .natives
                .clone()
                .into_iter()
                .filter(|abi| abi.syscall_number(&call.name).is_some())
            {
                self.allow(abi, &call.name, call.detail().as_deref());
            }
            added.extend((!was_allowed && self.allows(&call.name)).then_some(call.name.as_str()));
        }
        added
    }

    fn allow(&mut self, abi: Abi, name: &str, detail: Option<&str>) {
        if !abi.syscalls().any(|(_, known)| known == name) {
            self.unnamed.insert(name.into());
            return;
        }
        self.abis.insert(abi);
        let testable = detail::testable(abi, name);
        let arguments = self.calls.entry(name.into()).or_insert(Arguments::Only(BTreeSet::new()));
        match (testable.and_then(|spec| spec.values(detail)), &mut *arguments) {
            (Some(values), Arguments::Only(seen)) => drop(seen.insert(values)),
            _ => *arguments = Arguments::Any,
        }
    }

    pub(crate) fn drop_argument_rules(&mut self) {
        self.calls.values_mut().for_each(|arguments| *arguments = Arguments::Any);
    }

    pub(crate) fn allows(&self, name: &str) -> bool {
        self.calls.contains_key(name)
    }

    pub(crate) fn admits(&self, abi: Abi, name: &str, detail: Option<&str>) -> bool {
        self.calls.get(name).map(|arguments| alternatives(name, arguments)).is_some_and(|ways| {
            ways.is_empty()
                || Alternative::of_detail(abi, name, detail).is_none_or(|it| ways.contains(&it))
        })
    }

    /// Each call with its alternatives. One that has none is allowed with any arguments.
    pub(crate) fn calls(&self) -> impl Iterator<Item = (&Text, Vec<Alternative>)> {
        self.calls.iter().map(|(name, arguments)| (name, alternatives(name, arguments)))
    }

    /// The rules of an OCI profile: one for all calls with any arguments, and one for each alternative.
    pub(crate) fn rules(&self) -> Vec<Rule> {
        let (free, held): (Vec<_>, Vec<_>) = self.calls().partition(|(_, ways)| ways.is_empty());
        let mut rules = vec![Rule::new(free.iter().map(|(name, _)| name), RuleAction::Allow)];
        rules.retain(|rule| !rule.names.is_empty());
        for (name, alternatives) in held {
            rules.extend(
                alternatives.iter().map(|it| it.narrow(Rule::new([name], RuleAction::Allow))),
            );
        }
        rules
    }
}

fn alternatives(name: &str, arguments: &Arguments) -> Vec<Alternative> {
    let (Arguments::Only(seen), Some(detail)) = (arguments, Detail::of(name)) else {
        return Vec::new();
    };
    // Every value was seen, as when `mmap` was called both with and without PROT_EXEC.
    let bits: u32 = detail.fields.iter().map(|field| field.mask.count_ones()).sum();
    if seen.len().checked_ilog2() == Some(bits) {
        return Vec::new();
    }
    seen.iter().map(|values| Alternative::new(detail, values)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_lists_name_real_calls_and_details() {
        let mut policy = Policy::new([Abi::X86_64].into());
        policy.allow_unseen(&UNSEEN.always);
        policy.allow_unseen(&UNSEEN.runc);
        assert!(UNSEEN.always.iter().chain(&UNSEEN.runc).all(|call| policy.allows(&call.name)));
        for (name, alternatives) in policy.calls() {
            assert_eq!(alternatives.is_empty(), Detail::of(name).is_none(), "{name}");
        }
    }
}
