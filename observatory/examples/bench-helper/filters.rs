//! Seccomp stacks at the kernel's size limit that are built to be hard to analyse.

use std::time::Instant;

use fastrand::Rng;
use libc::*;
use observatory_core::{
    analysis::seccomp::{Access, Ceiling},
    model::{Abi, FilterStack, Instruction},
};

const FILTERS: usize = 8;
const INSTRUCTIONS: usize = 4090;
const SYSCALLS: u32 = 450;
const EPERM: u32 = SECCOMP_RET_ERRNO | 1;

/// A few instructions, which fall through to whatever follows them.
type Piece = fn(&mut Rng) -> Vec<Instruction>;

const KINDS: [(&str, Piece); 5] = [
    ("scattered values of every argument", |random| {
        vec![argument(random), jump(BPF_JEQ, random.u32(..), 1), op(BPF_RET, EPERM)]
    }),
    ("masks that tie the arguments together", |random| {
        let mut test = |skip| [argument(random), jump(BPF_JSET, 1 << random.u32(..32), skip)];
        [&test(5)[..], &test(3), &test(1), &[op(BPF_RET, EPERM)]].concat()
    }),
    ("irregular masks for each syscall", |random| {
        let call = [op(BPF_LD | BPF_ABS, 0), jump(BPF_JEQ, random.u32(..SYSCALLS), 5)];
        let mut test = |skip| [argument(random), jump(BPF_JSET, random.u32(..), skip)];
        [&call[..], &test(3), &test(1), &[op(BPF_RET, EPERM)]].concat()
    }),
    ("a product of two arguments for each syscall", |random| {
        vec![
            op(BPF_LD | BPF_ABS, 0),
            jump(BPF_JEQ, random.u32(..SYSCALLS), 6),
            argument(random),
            op(BPF_MISC | BPF_TAX, 0),
            argument(random),
            op(BPF_ALU | BPF_MUL | BPF_X, 0),
            jump(BPF_JEQ, random.u32(..), 1),
            op(BPF_RET, EPERM),
        ]
    }),
    ("a register that every branch changes", |random| {
        vec![
            argument(random),
            jump(BPF_JSET, 1 << random.u32(..32), 3),
            op(BPF_ALU | BPF_ADD | BPF_X, 0),
            op(BPF_ALU | BPF_MUL, random.u32(..) | 1),
            op(BPF_MISC | BPF_TAX, 0),
            op(BPF_MISC | BPF_TXA, 0),
            jump(BPF_JEQ, random.u32(..), 1),
            op(BPF_RET, EPERM),
        ]
    }),
];

/// Prints a line for each kind: its name, the seconds that it took, and how many calls are undecided.
pub fn time_each() {
    for (name, piece) in KINDS {
        let mut random = Rng::with_seed(1);
        let stack = FilterStack::from_iter((0..FILTERS).map(|_| filter(piece, &mut random)));
        let start = Instant::now();
        let ceiling = Ceiling::analyse(&stack, observatory_core::model::Arch::X86_64);
        let seconds = start.elapsed().as_secs_f64();
        assert!(ceiling.malformed().is_empty(), "{name}: {:?}", ceiling.malformed());
        println!("{name}\t{seconds}\t{}", ceiling.names(Abi::X86_64, Access::Undecided).count());
    }
}

fn filter(piece: Piece, random: &mut Rng) -> Vec<Instruction> {
    let mut code = Vec::new();
    loop {
        let next = piece(random);
        if code.len() + next.len() >= INSTRUCTIONS {
            code.push(op(BPF_RET, SECCOMP_RET_ALLOW));
            return code;
        }
        code.extend(next);
    }
}

fn op(code: u32, k: u32) -> Instruction {
    Instruction { code: code.try_into().expect("an opcode has 16 bits"), jt: 0, jf: 0, k }
}

/// Skips some instructions unless the test holds.
fn jump(test: u32, k: u32, skip: u8) -> Instruction {
    Instruction { jf: skip, ..op(BPF_JMP | test, k) }
}

/// Loads half of any argument.
fn argument(random: &mut Rng) -> Instruction {
    op(BPF_LD | BPF_ABS, 16 + 4 * random.u32(..12))
}
