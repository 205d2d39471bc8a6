//! Turns a resolved profile into a filter, for a launcher that takes one as it is.

use std::collections::BTreeSet;

use super::types::{Argument, Comparison, EPERM, Profile, Rule, RuleAction};
use crate::model::{Abi, Arch, Instruction};

const LOAD: u16 = 0x20;
const AND: u16 = 0x54;
const JUMP: u16 = 0x05;
const IF_EQUAL: u16 = 0x15;
const IF_GREATER: u16 = 0x25;
const IF_AT_LEAST: u16 = 0x35;
const RETURN: u16 = 0x06;
/// Where `struct seccomp_data` has the call's number, its architecture and its arguments.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

type Code = Vec<Instruction>;

fn plain(code: u16, k: u32) -> Instruction {
    Instruction { code, jt: 0, jf: 0, k }
}

fn branch(code: u16, k: u32, jt: u8, jf: u8) -> Instruction {
    Instruction { code, jt, jf, k }
}

fn result(action: RuleAction, errno: Option<u16>) -> Instruction {
    plain(
        RETURN,
        match action {
            RuleAction::Allow => 0x7fff_0000,
            RuleAction::Log => 0x7ffc_0000,
            RuleAction::Trace => 0x7ff0_0000,
            RuleAction::Notify => 0x7fc0_0000,
            RuleAction::Errno => 0x5_0000 | u32::from(errno.unwrap_or(EPERM)),
            RuleAction::Trap => 0x3_0000,
            RuleAction::Kill | RuleAction::KillThread => 0,
            RuleAction::KillProcess => 0x8000_0000,
        },
    )
}

/// Runs `body`, which must return, unless the test gives `skips_if`.
fn guarded(test: u16, k: u32, skips_if: bool, body: Code) -> Code {
    let length = body.len();
    let head = match (u8::try_from(length), skips_if) {
        (Ok(short), true) => vec![branch(test, k, short, 0)],
        (Ok(short), false) => vec![branch(test, k, 0, short)],
        _ => vec![
            branch(test, k, (!skips_if).into(), skips_if.into()),
            plain(JUMP, length.try_into().unwrap_or(u32::MAX)),
        ],
    };
    [head, body].concat()
}

/// Goes on with `body` if the test holds, and otherwise jumps over it.
fn if_holds(
    &Argument { index, op, value, value_two }: &Argument,
    is_narrow: bool,
    body: Code,
) -> Code {
    let halves = |whole: u64| {
        [whole >> 32, whole].map(|half| u32::try_from(half & 0xffff_ffff).unwrap_or(0))
    };
    let (mask, wanted) =
        if op == Comparison::MaskedEqual { (value, value_two) } else { (u64::MAX, value) };
    let ([high_mask, low_mask], [high, low]) = (halves(mask), halves(wanted));
    let at = ARGUMENTS + 8 * u32::from(index);
    // The last instruction jumps over the body. These are the distances to it and past it, from the one before.
    let (holds, fails) = (1, 0);
    let (test, above, is_true) = match op {
        Comparison::Equal | Comparison::MaskedEqual => (IF_EQUAL, fails, true),
        Comparison::NotEqual => (IF_EQUAL, holds, false),
        Comparison::Greater => (IF_GREATER, holds, true),
        Comparison::GreaterOrEqual => (IF_AT_LEAST, holds, true),
        Comparison::Less => (IF_AT_LEAST, fails, false),
        Comparison::LessOrEqual => (IF_GREATER, fails, false),
    };
    let (yes, no) = if is_true { (holds, fails) } else { (fails, holds) };
    let head = vec![
        plain(LOAD, at + 4),
        // A 32-bit call has nothing in the upper half.
        plain(AND, if is_narrow { 0 } else { high_mask }),
        branch(IF_GREATER, high, 4 + above, 0),
        branch(IF_EQUAL, high, 0, 3 + no),
        plain(LOAD, at),
        plain(AND, low_mask),
        branch(test, low, yes, no),
        plain(JUMP, body.len().try_into().unwrap_or(u32::MAX)),
    ];
    [head, body].concat()
}

impl Profile {
    /// A call of an ABI that the profile does not open kills the process.
    pub(crate) fn compile(&self, arch: Arch) -> Code {
        let kill = result(RuleAction::KillProcess, None);
        let mut code = vec![plain(LOAD, ARCHITECTURE)];
        for &abi in arch.abis().iter().filter(|abi| abi.marker() == 0 && self.opens(**abi)) {
            let mut body = vec![plain(LOAD, NUMBER)];
            for &marked in arch
                .abis()
                .iter()
                .filter(|it| it.marker() != 0 && it.audit_number() == abi.audit_number())
            {
                let calls = if self.opens(marked) { self.calls(marked) } else { vec![kill] };
                body.extend(guarded(IF_AT_LEAST, marked.marker(), false, calls));
            }
            body.extend(self.calls(abi));
            code.extend(guarded(IF_EQUAL, abi.audit_number(), false, body));
        }
        code.push(kill);
        code
    }

    /// Decides the call whose number is loaded. Neighbours that are treated alike share their code.
    fn calls(&self, abi: Abi) -> Code {
        let default = vec![result(self.default_action, self.default_errno_ret)];
        // The number before each call's stands for the whole gap, which on Arm can be a million wide.
        let numbers =
            BTreeSet::from_iter(abi.syscalls().flat_map(|(it, _)| [it.saturating_sub(1), it]));
        let of_number =
            |number| (number, [self.rules(abi, &abi.syscall(number)), default.clone()].concat());
        let mut all = Vec::from_iter(numbers.into_iter().map(of_number));
        for (_, body) in all.iter_mut().filter(|(_, body)| body[0].code == RETURN) {
            body.truncate(1);
        }
        let runs = all.chunk_by(|a, b| a.1 == b.1).filter_map(<[_]>::last);
        runs.flat_map(|(number, body)| {
            guarded(IF_GREATER, number | abi.marker(), true, body.clone())
        })
        .chain(default)
        .collect()
    }

    fn rules(&self, abi: Abi, name: &str) -> Code {
        let of_rule = |rule: &Rule| -> Code {
            let ways = if rule.needs_any_test() {
                Vec::from_iter(rule.args.chunks(1))
            } else {
                vec![&rule.args[..]]
            };
            let end = vec![result(rule.action, rule.errno_ret)];
            let tested = |way: &[Argument]| {
                way.iter().fold(end.clone(), |body, test| if_holds(test, abi.is_32_bit(), body))
            };
            ways.into_iter().flat_map(tested).collect()
        };
        self.deciding_rules(name).into_iter().flat_map(of_rule).collect()
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::{
        analysis::seccomp::{Call, Ceiling, Verdict},
        model::FilterStack,
    };

    #[test]
    fn each_comparison_holds_for_just_the_numbers_that_it_should() {
        const LIMIT: u64 = 5 << 32 | 7;
        for &op in Comparison::VARIANTS {
            let args = vec![Argument { index: 1, op, value: LIMIT, value_two: 5 << 32 }];
            let rules = vec![
                Rule { args, ..Rule::new(["kill"], RuleAction::Allow) },
                Rule::new(["getpid"], RuleAction::Allow),
            ];
            let code = Profile::allow_list([Abi::I386], rules).compile(Arch::X86_64);
            let ceiling = Ceiling::analyse(&FilterStack::from_iter([code]), Arch::X86_64);
            let verdict = |abi: Abi, name, arg| {
                ceiling.verdict(&Call {
                    abi,
                    number: abi.syscall_number(name).unwrap(),
                    args: [0, arg, 0, 0, 0, 0],
                    address: 0,
                })
            };
            for arg in
                [4_u64, 5, 6].into_iter().flat_map(|high| [0, 6, 7, 8].map(|low| high << 32 | low))
            {
                let holds = match op {
                    Comparison::Equal => arg == LIMIT,
                    Comparison::NotEqual => arg != LIMIT,
                    Comparison::Less => arg < LIMIT,
                    Comparison::LessOrEqual => arg <= LIMIT,
                    Comparison::Greater => arg > LIMIT,
                    Comparison::GreaterOrEqual => arg >= LIMIT,
                    Comparison::MaskedEqual => arg & LIMIT == 5 << 32,
                };
                assert_eq!(
                    verdict(Abi::X86_64, "kill", arg) == Verdict::Allowed,
                    holds,
                    "{op} {arg:#x}"
                );
            }
            let passes = [Abi::X86_64, Abi::I386, Abi::X32]
                .map(|abi| verdict(abi, "getpid", 0) == Verdict::Allowed);
            assert_eq!(
                (passes, verdict(Abi::I386, "read", 0)),
                ([true, true, false], Verdict::Errno(1))
            );
        }
    }
}
