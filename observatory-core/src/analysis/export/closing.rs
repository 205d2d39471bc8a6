//! Takes interfaces out of an OCI seccomp profile that lists what is allowed.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::{Note, ProfileError, Remark};
use crate::{
    analysis::{
        call::Call,
        exposure::{Interface, multiplexer},
        seccomp::{
            Verdict, io_uring_can,
            profile::{Argument, Comparison, ENOSYS, Profile, Rule, RuleAction, architecture},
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
///
/// It must be a plain OCI profile: resolve the conditions of one from Docker or Podman first.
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
        if profile.default_verdict() == Verdict::Allowed {
            return Err(ProfileError::NotAnAllowList);
        }
        let mut calls = interface.calls.clone();
        if calls.iter().any(|call| io_uring_can(&call.name)) {
            calls.extend(Interface::builtin("io_uring").calls.clone());
        }
        let refused = Vec::from_iter(calls.iter().filter(|call| refuse(profile, call)).cloned());
        let mut multiplexers = Vec::new();
        // libseccomp turns a rule for `socket` into one for `socketcall`, which hides the arguments.
        let in_any = |&arch| calls.iter().find_map(|call| multiplexer(arch, &call.name));
        for (abi, multiplexer) in Arch::VARIANTS.iter().filter_map(in_any) {
            if profile.architectures.extract_if(.., |name| name == architecture(abi)).count() > 0 {
                multiplexers.push(multiplexer.name);
            }
        }
        if !refused.is_empty() || !multiplexers.is_empty() {
            notes.push(
                Remark::Closed { interface: &interface.name, calls: refused, multiplexers }.into(),
            );
        }
    }
    Ok(notes)
}

/// Returns whether any rule allowed the call.
fn refuse(profile: &mut Profile, call: &Call) -> bool {
    let (refused, name) = (tests_of_call(call), &call.name);
    let (mut narrowed, mut was_allowed) = (Vec::new(), false);
    let allows = |rule: &&mut Rule| rule.action == RuleAction::Allow && rule.is_about(name);
    for rule in profile.syscalls.iter_mut().filter(allows) {
        let allowed = tests_of_rule(rule);
        if allowed.as_ref().is_some_and(|allowed| are_disjoint(allowed, &refused)) {
            continue;
        }
        rule.names.retain(|other| other != name);
        was_allowed = true;
        for tests in allowed.into_iter().flat_map(|allowed| subtract(allowed, &refused)) {
            let mut rule = Rule::new([name], RuleAction::Allow);
            rule.comment = Some(format!("not {call}"));
            rule.args.extend(tests.into_iter().map(|(index, (value, value_two))| Argument {
                index,
                op: Comparison::MaskedEqual,
                value,
                value_two,
            }));
            narrowed.push(rule);
        }
    }
    profile.syscalls.retain(|rule| !rule.names.is_empty());
    profile.syscalls.extend(narrowed);
    if was_allowed && name == "clone3" {
        // With this error, a C library falls back to `clone`.
        profile.syscalls.push(Rule::errno([name], ENOSYS));
    }
    was_allowed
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

/// `None` for a rule with a comparison that is no mask. Such a rule is dropped whole.
fn tests_of_rule(rule: &Rule) -> Option<Tests> {
    let test = |arg: &Argument| match arg.op {
        Comparison::MaskedEqual => Some((arg.index, (arg.value, arg.value_two))),
        Comparison::Equal => Some((arg.index, (u64::MAX, arg.value))),
        _ => None,
    };
    rule.args.iter().map(test).collect()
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
    use crate::model::Abi;

    fn allows(profile: &Profile, name: &str, args: [u64; 3]) -> bool {
        profile.syscalls.iter().any(|rule| {
            let holds = |(&index, (mask, value)): (&u8, &(u64, u64))| {
                args[usize::from(index)] & mask == *value
            };
            rule.action == RuleAction::Allow
                && rule.is_about(name)
                && tests_of_rule(rule).unwrap().iter().all(holds)
        })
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
        assert_eq!(profile.architectures, ["SCMP_ARCH_X86_64"]);
        assert!(
            notes[0].to_string().contains("socket(AF_VSOCK), io_uring_setup, every 32-bit"),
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
