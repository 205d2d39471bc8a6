//! What a resolved profile does with a call, as runc and libseccomp read its rules.

use super::types::{Argument, Comparison, ENOSYS, Profile, Rule, RuleAction};
use crate::{
    analysis::seccomp::verdict::Verdict,
    model::{Abi, Action, names::detail},
};

/// What a recording tells of a call's arguments: for each, a mask and the value under it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KnownBits([(u64, u64); 6]);

impl KnownBits {
    pub(crate) fn of(abi: Abi, syscall: &str, text: Option<&str>) -> Self {
        let mut known = Self::default();
        let testable = detail::testable(abi, syscall);
        if let Some((detail, values)) = testable.and_then(|it| Some((it, it.values(text)?))) {
            for (field, value) in detail.fields.iter().zip(values) {
                // A whole `int` below 2^31 has nothing in the upper half of its register.
                let is_whole = field.mask == u64::from(u32::MAX) && value >> 31 == 0;
                let mask = if is_whole { u64::MAX } else { field.mask };
                known.0[usize::from(field.arg)] = (mask, value);
            }
        }
        known
    }

    /// `None` if it turns on bits that are not known.
    fn passes(&self, test: &Argument) -> Option<bool> {
        let (known, value) = *self.0.get(usize::from(test.index))?;
        let equals = |mask: u64, wanted: u64| match (value ^ wanted) & mask & known {
            0 => (mask & !known == 0).then_some(true),
            _ => Some(false),
        };
        let whole = (known == u64::MAX).then_some(value);
        match test.op {
            Comparison::MaskedEqual => equals(test.value, test.value_two),
            Comparison::Equal => equals(u64::MAX, test.value),
            Comparison::NotEqual => equals(u64::MAX, test.value).map(|equal| !equal),
            Comparison::Less => whole.map(|value| value < test.value),
            Comparison::LessOrEqual => whole.map(|value| value <= test.value),
            Comparison::Greater => whole.map(|value| value > test.value),
            Comparison::GreaterOrEqual => whole.map(|value| value >= test.value),
        }
    }
}

impl Rule {
    /// runc makes a rule of each test when two of them are about the same argument.
    pub(crate) fn needs_any_test(&self) -> bool {
        let repeats = |(at, test): (usize, &Argument)| {
            self.args[..at].iter().any(|earlier| earlier.index == test.index)
        };
        self.args.iter().enumerate().any(repeats)
    }

    /// Whether its tests hold for these arguments; `None` if that is not known.
    pub(crate) fn matches(&self, arguments: &KnownBits) -> Option<bool> {
        let decisive = self.needs_any_test();
        let results: Vec<_> = self.args.iter().map(|test| arguments.passes(test)).collect();
        match results.contains(&Some(decisive)) {
            true => Some(decisive),
            false => (!results.contains(&None)).then_some(!decisive),
        }
    }
}

impl Profile {
    /// The rules that decide a syscall. A runtime skips those that repeat the default, and
    /// libseccomp lets the first that has no tests stand for all.
    pub(super) fn deciding_rules(&self, syscall: &str) -> Vec<&Rule> {
        let repeats_default = |rule: &Rule| {
            rule.action == self.default_action && rule.verdict() == self.default_verdict()
        };
        let rules = self.syscalls.iter().filter(|it| it.is_about(syscall) && !repeats_default(it));
        match rules.clone().find(|rule| rule.args.is_empty()) {
            Some(rule) => vec![rule],
            None => rules.collect(),
        }
    }

    /// `None` if it turns on arguments that are not known.
    pub(crate) fn verdict(&self, syscall: &str, arguments: &KnownBits) -> Option<Verdict> {
        let (mut possible, mut is_matched) = (Vec::new(), false);
        for rule in self.deciding_rules(syscall) {
            let matches = rule.matches(arguments);
            is_matched |= matches == Some(true);
            possible.extend((matches != Some(false)).then(|| rule.verdict()));
        }
        possible.extend((!is_matched).then(|| self.default_verdict()));
        possible.dedup();
        possible.pop().filter(|_| possible.is_empty())
    }

    /// Makes it log what it would refuse, and let the call through.
    ///
    /// Rules that answer in the kernel's place stay: with ENOSYS or a false success, or through a
    /// supervisor. A program chooses its next calls by those answers.
    pub fn log_refusals(&mut self) {
        self.keep_clone3_unimplemented();
        for rule in &mut self.syscalls {
            let stays = matches!(
                rule.verdict(),
                Verdict::Allowed
                    | Verdict::Errno(0 | ENOSYS)
                    | Verdict::Refused(Action::Notify | Action::Trace)
            );
            if !stays {
                (rule.action, rule.errno_ret) = (RuleAction::Log, None);
            }
        }
        if self.default_verdict() != Verdict::Allowed {
            (self.default_action, self.default_errno_ret) = (RuleAction::Log, None);
        }
    }

    /// Answers clone3 with ENOSYS if it is refused only by default. No filter can read its flags,
    /// and that answer makes the C library use clone. Returns whether a rule was added.
    pub(crate) fn keep_clone3_unimplemented(&mut self) -> bool {
        let is_named = self.syscalls.iter().any(|rule| rule.is_about("clone3"));
        let is_needed = !is_named && self.default_verdict() != Verdict::Allowed;
        self.syscalls.extend(is_needed.then(|| Rule::errno(["clone3"], ENOSYS)));
        is_needed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_is_given_only_where_the_recorded_bits_decide_it() {
        let allow_if = |name: &str, tests: &[(Comparison, u64)]| Rule {
            args: Vec::from_iter(tests.iter().map(|&(op, value)| Argument {
                index: 0,
                op,
                value,
                value_two: 0,
            })),
            ..Rule::new([name], RuleAction::Allow)
        };
        let rules = vec![
            allow_if("socket", &[(Comparison::Equal, 1), (Comparison::Greater, 40)]),
            allow_if("clone", &[(Comparison::MaskedEqual, 0x7e02_0000)]),
            allow_if("personality", &[(Comparison::Equal, 8)]),
        ];
        let profile = Profile::allow_list([], rules);
        let verdict =
            |name, detail| profile.verdict(name, &KnownBits::of(Abi::X86_64, name, detail));
        let (allowed, refused) = (Some(Verdict::Allowed), Some(Verdict::Errno(1)));
        assert_eq!(verdict("socket", Some("AF_UNIX/SOCK_STREAM")), allowed);
        assert_eq!(verdict("socket", Some("AF_INET/SOCK_STREAM")), refused);
        assert_eq!(verdict("clone", Some("CLONE_THREAD")), allowed);
        assert_eq!(verdict("clone", Some("CLONE_NEWUSER")), refused);
        assert_eq!(verdict("personality", None), None);
        assert_eq!(verdict("read", None), refused);
    }
}
