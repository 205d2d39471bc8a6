//! Takes interfaces out of a seccomp profile, and leaves the rest as it was.

use std::collections::{BTreeMap, BTreeSet};

use strum::VariantArray;

use super::{Note, ProfileError, Remark};
use crate::{
    analysis::{
        call::{Call, SOCKETCALL},
        exposure::{Interface, multiplexer},
        seccomp::{
            Verdict, io_uring_can,
            profile::{Argument, Comparison, ENOSYS, EPERM, Profile, Rule},
        },
    },
    model::{Arch, names::Detail},
};

/// A number is told from others by these bits alone. That keeps the rules few, and leaves no high
/// bit with which to slip past them. Every family, level and protocol in use differs within them.
const LOW_BITS: u64 = 0x1ff;

/// For each argument that is tested, a mask and the value of the masked bits.
type Tests = BTreeMap<u8, (u64, u64)>;

/// Makes the profile refuse the interfaces, and returns what its user should know.
pub(super) fn close(
    profile: &mut Profile,
    interfaces: &[String],
) -> Result<Vec<Note>, ProfileError> {
    let mut notes = Vec::new();
    for name in interfaces {
        let interface = Interface::named(name)?;
        if !interface.has_own_calls() {
            return Err(ProfileError::NoRule(&interface.name));
        }
        let mut calls = interface.calls.clone();
        calls
            .iter_mut()
            .filter(|call| call.name == SOCKETCALL)
            .for_each(|call| call.fields.clear());
        if calls.iter().any(|call| io_uring_can(&call.name)) {
            calls.extend(Interface::builtin("io_uring").calls.clone());
        }
        let refused = Vec::from_iter(calls.iter().filter(|call| refuse(profile, call)).cloned());
        let in_any = |&arch| calls.iter().filter_map(move |call| multiplexer(arch, &call.name));
        let ways_around = Vec::from_iter(Arch::VARIANTS.iter().flat_map(in_any));
        let closed = ways_around
            .into_iter()
            .filter(|(abi, call)| profile.opens(*abi) && refuse(profile, call));
        let multiplexers = Vec::from_iter(BTreeSet::from_iter(closed.map(|(_, call)| call.name)));
        if !refused.is_empty() || !multiplexers.is_empty() {
            notes.push(
                Remark::Closed { interface: &interface.name, calls: refused, multiplexers }.into(),
            );
        }
    }
    Ok(notes)
}

/// Refuses the call whatever its arguments. Returns whether the profile may have allowed it.
fn refuse_socketcall(profile: &mut Profile, call: &Call) -> bool {
    // libseccomp repeats each rule for `socket` as one for `socketcall`, where it tests nothing. Only a
    // rule with no test overrides those, and a runtime skips a rule that repeats the default.
    let errno = if profile.default_verdict() == Verdict::Errno(ENOSYS) { EPERM } else { ENOSYS };
    let refusal = Rule::errno([&call.name], errno);
    if profile.syscalls.contains(&refusal) {
        return false;
    }
    profile.syscalls.iter_mut().for_each(|rule| rule.names.retain(|name| *name != call.name));
    profile.syscalls.retain(|rule| !rule.names.is_empty());
    profile.syscalls.push(refusal);
    true
}

/// Returns whether the profile allowed the call.
fn refuse(profile: &mut Profile, call: &Call) -> bool {
    if call.name == SOCKETCALL {
        return refuse_socketcall(profile, call);
    }
    let (refused, name) = (tests_of_call(call), &call.name);
    // With this error, a C library falls back to `clone`.
    let errno = if name == "clone3" { ENOSYS } else { EPERM };
    let mut added = Vec::new();
    let mut was_allowed = false;
    let allows = |rule: &&mut Rule| rule.verdict() == Verdict::Allowed && rule.is_about(name);
    for rule in profile.syscalls.iter_mut().filter(allows) {
        let Some(rest) = remainder(rule, &refused) else { continue };
        was_allowed = true;
        for args in rest {
            let mut narrowed = rule.clone();
            (narrowed.names, narrowed.args) = (vec![name.clone()], args);
            narrowed.comment = Some(format!("not {call}"));
            added.push(narrowed);
        }
        rule.names.retain(|other| other != name);
    }
    profile.syscalls.retain(|rule| !rule.names.is_empty());
    let mut refusal = Rule::errno([name], errno);
    refusal.args = arguments(refused);
    let by_default = profile.default_verdict() == Verdict::Allowed;
    if (by_default || was_allowed && errno == ENOSYS) && !profile.syscalls.contains(&refusal) {
        added.push(refusal);
        was_allowed = true;
    }
    profile.syscalls.extend(added);
    was_allowed
}

/// The tests of rules that together allow what this one does and `refused` does not. `None` if it allows
/// nothing of that.
fn remainder(rule: &Rule, refused: &Tests) -> Option<Vec<Vec<Argument>>> {
    let ways = match rule.needs_any_test() {
        true => Vec::from_iter(rule.args.chunks(1)),
        false => vec![&rule.args[..]],
    };
    let (mut rest, mut overlaps) = (Vec::new(), false);
    for way in ways {
        let (tested, others): (Vec<Argument>, _) =
            way.iter().partition(|it| refused.contains_key(&it.index));
        let pieces = tested.iter().fold(vec![Tests::new()], |pieces, argument| {
            let with = |tests: &Tests, mask| {
                Tests::from_iter(tests.clone().into_iter().chain([(argument.index, mask)]))
            };
            masks(argument)
                .into_iter()
                .flat_map(|mask| pieces.iter().map(move |it| with(it, mask)))
                .collect()
        });
        overlaps |= tested.iter().any(passes_large_numbers);
        for piece in pieces {
            let is_apart = are_disjoint(&piece, refused);
            overlaps |= !is_apart;
            let left = if is_apart { vec![piece] } else { subtract(piece, refused) };
            rest.extend(left.into_iter().map(|tests| [others.clone(), arguments(tests)].concat()));
        }
    }
    overlaps.then_some(rest)
}

fn arguments(tests: Tests) -> Vec<Argument> {
    let argument = |(index, (value, value_two))| Argument {
        index,
        op: Comparison::MaskedEqual,
        value,
        value_two,
    };
    tests.into_iter().map(argument).collect()
}

fn tests_of_call(call: &Call) -> Tests {
    let Some(detail) = Detail::of(&call.name).filter(|it| !it.indirect) else {
        return Tests::new();
    };
    let mut tests = Tests::new();
    let mut first = None;
    for (field, part) in detail.fields.iter().zip(call.parts()) {
        let Some(part) = part else { continue };
        let value =
            field.value(part, first.unwrap_or(0)).expect("a test reads every call of the table");
        first.get_or_insert(value);
        let mask = if field.is_flags() { value } else { field.mask & LOW_BITS };
        tests.insert(field.arg, (mask, value));
    }
    tests
}

/// A filter compares 64 bits where the kernel reads 32, so such a test also passes a refused number that
/// has a high bit set.
fn passes_large_numbers(test: &Argument) -> bool {
    match test.op {
        Comparison::MaskedEqual | Comparison::Equal => false,
        Comparison::Less | Comparison::LessOrEqual => test.value > LOW_BITS,
        Comparison::NotEqual | Comparison::Greater | Comparison::GreaterOrEqual => true,
    }
}

/// Masks, each with its value, that together pass what the test does. Of a range, only the numbers within
/// [`LOW_BITS`] are kept.
fn masks(&Argument { op, value, value_two, .. }: &Argument) -> Vec<(u64, u64)> {
    let (after, end) = (value.saturating_add(1), LOW_BITS + 1);
    let ranges = match op {
        Comparison::MaskedEqual => return vec![(value, value_two)],
        Comparison::Equal => return vec![(u64::MAX, value)],
        Comparison::NotEqual => vec![(0, value), (after, end)],
        Comparison::Less => vec![(0, value)],
        Comparison::LessOrEqual => vec![(0, after)],
        Comparison::Greater => vec![(after, end)],
        Comparison::GreaterOrEqual => vec![(value, end)],
    };
    let mut masks = Vec::new();
    for (mut start, stop) in ranges {
        while let left @ 1.. = stop.min(end).saturating_sub(start) {
            let size = 1 << start.trailing_zeros().min(left.ilog2());
            masks.push((!(size - 1_u64), start));
            start += size;
        }
    }
    masks
}

fn are_disjoint(a: &Tests, b: &Tests) -> bool {
    a.iter().any(|(index, (mask, value))| {
        b.get(index).is_some_and(|(other_mask, other)| (value ^ other) & mask & other_mask != 0)
    })
}

/// Rules that together allow what `allowed` does and `refused` does not: one for each bit in which a
/// call can first differ from `refused`.
fn subtract(mut allowed: Tests, refused: &Tests) -> Vec<Tests> {
    let mut rules = Vec::new();
    for (&index, &(mask, value)) in refused {
        let free = mask & !allowed.get(&index).map_or(0, |test| test.0);
        for bit in (0..u64::BITS).rev().map(|bit| 1 << bit).filter(|bit| free & bit != 0) {
            let with = |tests: &mut Tests, wanted: u64| {
                let test = tests.entry(index).or_default();
                *test = (test.0 | bit, test.1 | wanted & bit);
            };
            let mut differing = allowed.clone();
            with(&mut differing, !value);
            rules.push(differing);
            with(&mut allowed, value);
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{analysis::seccomp::profile::RuleAction, model::Abi};

    fn allows(profile: &Profile, name: &str, args: [u64; 3]) -> bool {
        let holds = |&Argument { index, op, value, value_two }: &Argument| {
            let given = args[usize::from(index)];
            match op {
                Comparison::MaskedEqual => given & value == value_two,
                Comparison::Equal => given == value,
                Comparison::NotEqual => given != value,
                Comparison::Less => given < value,
                Comparison::LessOrEqual => given <= value,
                Comparison::Greater => given > value,
                Comparison::GreaterOrEqual => given >= value,
            }
        };
        let mut rules = profile.syscalls.iter().filter(|rule| rule.is_about(name));
        let rule = rules.find(|rule| match rule.needs_any_test() {
            true => rule.args.iter().any(holds),
            false => rule.args.iter().all(holds),
        });
        rule.map_or(profile.default_verdict(), Rule::verdict) == Verdict::Allowed
    }

    #[test]
    fn whatever_a_rule_compares_only_the_closed_sockets_go() {
        let test = |op, value| Argument { index: 0, op, value, value_two: 0 };
        let mut ways = Vec::from_iter(
            Comparison::VARIANTS.iter().flat_map(|&op| [16, 38, 40].map(|it| vec![test(op, it)])),
        );
        ways.push(vec![test(Comparison::Less, 38), test(Comparison::Greater, 39)]);
        let mut profiles = Vec::from_iter(ways.into_iter().map(|args| {
            let mut profile = allowing(&["socket"]);
            profile.syscalls[0].args = args;
            profile
        }));
        profiles.push(Profile::parse(r#"{"defaultAction": "SCMP_ACT_ALLOW"}"#, "").unwrap());
        for before in profiles {
            let mut after = before.clone();
            close(&mut after, &["vsock".into(), "packet".into(), "nf_tables".into()]).unwrap();
            for args in (0..64).flat_map(|family| [0, 12].map(|protocol| [family, 2, protocol])) {
                let is_closed = matches!(args, [17 | 40, ..] | [16, _, 12]);
                assert_eq!(
                    allows(&after, "socket", args),
                    allows(&before, "socket", args) && !is_closed,
                    "{args:?} {before:?}"
                );
                assert!(
                    !is_closed || !allows(&after, "socket", [args[0] | 1 << 32, 2, args[2]]),
                    "{before:?}"
                );
            }
        }
    }

    fn allowing(names: &[&str]) -> Profile {
        Profile::allow_list([Abi::X86_64, Abi::I386], vec![Rule::new(names, RuleAction::Allow)])
    }

    #[test]
    fn only_the_closed_sockets_are_taken_out() {
        let mut profile = allowing(&["socket", "read", "io_uring_setup"]);
        let notes = close(&mut profile, &["vsock".into(), "nf_tables".into()]).unwrap();
        for (family, protocol) in (0..64).flat_map(|family| (0..32).map(move |it| (family, it))) {
            let is_closed = family == 40 || (family, protocol) == (16, 12);
            for high in [0, 1 << 32] {
                assert_eq!(allows(&profile, "socket", [family | high, 2, protocol]), !is_closed);
            }
        }
        assert!(allows(&profile, "read", [0; 3]) && !allows(&profile, "io_uring_setup", [0; 3]));
        assert!(
            profile.opens(Abi::I386)
                && profile.syscalls.contains(&Rule::errno(["socketcall"], ENOSYS))
        );
        assert!(
            notes[0].to_string().contains("socket(AF_VSOCK), io_uring_setup, socketcall"),
            "{notes:?}"
        );
    }

    #[test]
    fn closing_user_namespaces_leaves_threads_and_forks() {
        let mut profile = allowing(&["clone", "clone3", "unshare"]);
        close(&mut profile, &["userns".into()]).unwrap();
        assert!(allows(&profile, "clone", [0x1_0f00, 0, 0]) && !allows(&profile, "clone3", [0; 3]));
        assert!(!allows(&profile, "unshare", [0x1002_0000, 0, 0]));
    }

    #[test]
    fn every_interface_is_closed_or_refused_by_name() {
        for interface in Interface::all() {
            let names = Vec::from_iter(interface.calls.iter().map(|call| call.name.as_str()));
            match close(&mut allowing(&names), std::slice::from_ref(&interface.name)) {
                Ok(notes) => assert_eq!(notes.len(), 1, "{}", interface.name),
                Err(error) => assert!(matches!(error, ProfileError::NoRule(_)), "{error}"),
            }
        }
    }
}
