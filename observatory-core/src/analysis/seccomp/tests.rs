//! Filters whose ceilings are known. tests/ceiling.rs checks random ones against the kernel.

use linux_raw_sys::{ioctl::TIOCSTI, ptrace::*};

use super::*;
use crate::model::{Abi, Abi::X86_64, FilterStack, Instruction};

const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const EPERM: u32 = SECCOMP_RET_ERRNO | 1;

fn op(code: u32, k: u32) -> Instruction {
    jump(code, k, 0, 0)
}

fn jump(code: u32, k: u32, jt: u8, jf: u8) -> Instruction {
    Instruction { code: code.try_into().unwrap(), jt, jf, k }
}

fn load(offset: u32) -> Instruction {
    op(BPF_LD | BPF_ABS, offset)
}

fn low(argument: u32) -> Instruction {
    load(16 + 8 * argument)
}

fn ret(value: u32) -> Instruction {
    op(BPF_RET, value)
}

fn if_equal(k: u32, length: usize) -> Instruction {
    jump(BPF_JMP | BPF_JEQ, k, 0, length.try_into().unwrap())
}

/// Runs `body`, which must return, for one syscall number.
fn for_call(name: &str, body: &[Instruction]) -> Vec<Instruction> {
    let number = X86_64.syscall_number(name).unwrap();
    [&[load(NUMBER), if_equal(number, body.len())], body].concat()
}

fn deny_list(name: &str, body: &[Instruction]) -> Vec<Instruction> {
    [for_call(name, body), vec![ret(SECCOMP_RET_ALLOW)]].concat()
}

fn analyse(filters: &[Vec<Instruction>]) -> Ceiling {
    Ceiling::analyse(&FilterStack::from_iter(filters.to_vec()), crate::model::Arch::X86_64)
}

/// The ceiling of a policy in firecracker's format, as the `seccompiler` crate compiles it.
fn compiled(rules: &str) -> Ceiling {
    let policy = format!(
        r#"{{"t": {{"mismatch_action": "trap", "match_action": "allow", "filter": [{rules}]}}}}"#
    );
    let programs =
        seccompiler::compile_from_json(policy.as_bytes(), seccompiler::TargetArch::x86_64).unwrap();
    analyse(&[programs["t"].iter().map(|i| jump(i.code.into(), i.k, i.jt, i.jf)).collect()])
}

fn rule(syscall: &str, tests: &[(u8, &str, &str, u64)]) -> String {
    let test = |(index, width, op, value): &(u8, &str, &str, u64)| {
        format!(r#"{{"index": {index}, "type": "{width}", "op": {op}, "val": {value}}}"#)
    };
    let tests: Vec<String> = tests.iter().map(test).collect();
    format!(r#"{{"syscall": "{syscall}", "args": [{}]}}"#, tests.join(","))
}

fn kinds(ceiling: &Ceiling) -> Vec<&str> {
    ceiling.weaknesses().iter().map(Weakness::kind).collect()
}

#[test]
fn conditions_read_as_they_were_written() {
    let eq = |index, value| (index, "dword", r#""eq""#, value);
    let rules = [
        rule("ioctl", &[eq(1, 0xae80)]),
        rule("ioctl", &[eq(1, 0x8090_ae81)]),
        rule("ioctl", &[eq(1, 0xae03), eq(2, 131)]),
        rule("mmap", &[(2, "dword", r#"{"masked_eq": 4}"#, 0)]),
        rule("write", &[(2, "qword", r#""le""#, 0x1_0000_0000)]),
        rule("socket", &[eq(0, 1), eq(1, 0x8_0001)]),
        rule("futex", &[(1, "dword", r#"{"masked_eq": 4294966911}"#, 1)]),
        rule("munmap", &[(0, "qword", r#""ge""#, 0x7f01_79a0_6001), eq(1, 4096)]),
        rule("dup2", &[eq(0, 1)]),
        rule("dup2", &[eq(1, 2)]),
        rule("tgkill", &[eq(0, 4242), eq(2, 6)]),
        r#"{"syscall": "read"}"#.to_owned(),
    ];
    let ceiling = compiled(&rules.join(","));
    let text = |name: &str| ceiling.calls(X86_64)[name].to_string();
    assert_eq!(text("ioctl"), "KVM_RUN, KVM_GET_REGS; or KVM_CHECK_EXTENSION and arg2 = 0x83");
    assert_eq!(text("mmap"), "arg2 has none of PROT_EXEC");
    assert_eq!(text("write"), "arg2 <= 0x100000000");
    assert_eq!(text("socket"), "AF_UNIX and SOCK_STREAM|0x80000");
    assert_eq!(text("futex"), "FUTEX_WAKE (any flags)");
    assert_eq!(text("dup2"), "arg0 = 1; or arg1 = 2");
    assert_eq!((text("read"), text("open")), ("allowed".into(), "trap".into()));
    assert_eq!(ceiling.open(X86_64).count(), 9);
    assert_eq!(ceiling.open(Abi::I386).count() + ceiling.open(Abi::X32).count(), 0);
    assert_eq!(ceiling.weaknesses(), []);

    let terms = |name: &str| {
        Vec::from_iter(ceiling.calls(X86_64)[name].terms().iter().map(ToString::to_string))
    };
    assert_eq!(terms("ioctl"), ["KVM_CHECK_EXTENSION and arg2 = 0x83", "KVM_GET_REGS", "KVM_RUN"]);
    assert_eq!(terms("munmap"), ["arg0 = ? and arg1 = 0x1000"]);
    assert_eq!(terms("tgkill"), ["arg0 = ? and arg2 = 6"]);
    assert_eq!(ceiling.calls(X86_64)["ioctl"].details().unwrap().len(), 3);
    assert_eq!(ceiling.admits(X86_64, "socket", Some("AF_UNIX/SOCK_STREAM")), Some(true));
    assert_eq!(ceiling.admits(X86_64, "socket", Some("AF_PACKET")), Some(false));
}

#[test]
fn filters_mean_the_same_just_if_they_do_the_same() {
    let refusing = |first: &str, second: &str, result: u32| {
        let filter = [for_call(first, &[ret(result)]), deny_list(second, &[ret(result)])].concat();
        analyse(&[filter]).meaning()
    };
    assert!(refusing("bpf", "keyctl", EPERM) == refusing("keyctl", "bpf", EPERM));
    assert!(refusing("bpf", "keyctl", EPERM) != refusing("bpf", "mount", EPERM));
    assert!(refusing("bpf", "keyctl", EPERM) != refusing("bpf", "keyctl", EPERM + 1));
}

#[test]
fn a_bare_deny_list_is_open_by_other_ways() {
    let ceiling = analyse(&[deny_list("connect", &[ret(EPERM)])]);
    assert_eq!(kinds(&ceiling), ["no_arch_guard", "no_x32_guard", "io_uring", "multiplexer"]);
    assert_eq!(ceiling.other_numbers(X86_64).access(), Access::Allowed);

    let guards = [
        load(ARCH),
        jump(BPF_JMP | BPF_JEQ, 0xc000_003e, 0, 2),
        load(NUMBER),
        jump(BPF_JMP | BPF_JGE, 1 << 30, 0, 1),
        ret(SECCOMP_RET_KILL_PROCESS),
    ];
    let guarded = [&guards[..], &deny_list("ptrace", &[ret(EPERM)])].concat();
    assert_eq!(analyse(&[guarded]).weaknesses(), []);
}

#[test]
fn refusing_a_32_bit_command_by_all_64_bits_is_a_weakness() {
    let all_but = |width| compiled(&rule("ioctl", &[(1, width, r#""ne""#, TIOCSTI.into())]));
    assert_eq!(kinds(&all_but("qword")), ["upper_half"]);
    assert_eq!(all_but("dword").weaknesses(), []);
    assert_eq!(all_but("dword").calls(X86_64)["ioctl"].to_string(), "arg1 != TIOCSTI");
}

#[test]
fn an_allowed_number_with_no_name_is_listed() {
    let ceiling =
        analyse(&[[for_call("syscall_999", &[ret(SECCOMP_RET_ALLOW)]), vec![ret(EPERM)]].concat()]);
    assert_eq!(Vec::from_iter(ceiling.open(X86_64).cloned()), ["syscall_999"]);
    assert_eq!(ceiling.other_numbers(X86_64).refusal().unwrap(), "errno EPERM");
}

/// Allows a call if the product of two arguments is 77, which no small diagram can say.
fn hard() -> Vec<Instruction> {
    let multiply = [low(0), op(BPF_MISC | BPF_TAX, 0), low(1), op(BPF_ALU | BPF_MUL | BPF_X, 0)];
    [&multiply[..], &[if_equal(77, 1), ret(SECCOMP_RET_ALLOW), ret(EPERM)]].concat()
}

#[test]
fn a_hard_rule_leaves_only_its_own_call_undecided() {
    let ceiling = analyse(&[[for_call("read", &hard()), deny_list("bpf", &[ret(EPERM)])].concat()]);
    assert_eq!(Vec::from_iter(ceiling.names(X86_64, Access::Undecided).cloned()), ["read"]);
    assert_eq!(Vec::from_iter(ceiling.names(X86_64, Access::Refused).cloned()), ["bpf"]);
}

#[test]
fn a_hard_or_malformed_filter_cannot_reopen_what_another_refuses() {
    let malformed = [
        vec![],
        vec![low(0)],
        vec![op(BPF_JMP | BPF_JA, u32::MAX), ret(0)],
        vec![op(BPF_LD | BPF_MEM, 3), op(BPF_RET | BPF_A, 0)],
        vec![load(64), ret(0)],
        vec![ret(0); 4097],
    ];
    for (index, added) in [hard()].into_iter().chain(malformed).enumerate() {
        let ceiling = analyse(&[added, deny_list("bpf", &[ret(EPERM)])]);
        assert_eq!(ceiling.malformed().len(), index.min(1));
        assert_eq!(ceiling.access(X86_64, "bpf"), Access::Refused);
        assert_eq!(ceiling.access(X86_64, "read"), Access::Undecided);
    }
}

#[test]
fn a_stack_at_the_size_limit_is_decided() {
    let filter = |first: u32| {
        let denied = (first..first + 2040).flat_map(|k| [if_equal(k * 7, 1), ret(EPERM)]);
        let start =
            [load(NUMBER), jump(BPF_JMP | BPF_JEQ, 16, 1, 0), ret(SECCOMP_RET_ALLOW), low(1)];
        start.into_iter().chain(denied).chain([ret(SECCOMP_RET_ALLOW)]).collect()
    };
    let ceiling = analyse(&[0, 1, 2, 3, 4, 5, 6, 7].map(|n| filter(n * 2040)));
    assert_eq!(ceiling.access(X86_64, "ioctl"), Access::Conditional);
    let ioctl = |k| Call { abi: X86_64, number: 16, args: [0, k, 0, 0, 0, 0], address: 0 };
    assert_eq!(ceiling.verdict(&ioctl(7 * 16_000)), Verdict::Errno(1));
    assert_eq!(ceiling.verdict(&ioctl(7 * 16_000 + 1)), Verdict::Allowed);
}
