//! Decodes a classic BPF program, and refuses what the kernel would not take as a seccomp filter.

use crate::model::Instruction;

const MAX_INSTRUCTIONS: usize = 4096;
/// The size of `struct seccomp_data`.
const INPUT_BYTES: u32 = 64;

/// An index into the machine's registers: 16 words of scratch memory, then A and X.
pub(super) type Register = usize;
pub(super) const A: Register = 16;
pub(super) const X: Register = 17;
pub(super) const REGISTERS: usize = 18;

#[derive(Clone, Copy, Debug)]
pub(super) enum Operand {
    Constant(u32),
    Register(Register),
    /// The word at this offset in `struct seccomp_data`.
    Input(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Or,
    And,
    ShiftLeft,
    ShiftRight,
    Xor,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Test {
    Equal,
    Greater,
    AtLeast,
    AnyBit,
}

/// Jump targets are absolute.
#[derive(Clone, Copy, Debug)]
pub(super) enum Op {
    Move(Register, Operand),
    /// Leaves its result in A.
    Compute(Operand, Arithmetic, Operand),
    Jump(usize),
    /// Compares A with the operand.
    Branch(Test, Operand, usize, usize),
    Return(Operand),
}

pub(super) struct Program {
    pub ops: Vec<Op>,
    /// For each instruction, a bit for each register that it or a later one may read unchanged.
    pub live: Vec<u32>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Malformed {
    #[error("it has {0} instructions, where 1 to {MAX_INSTRUCTIONS} are allowed")]
    Length(usize),
    #[error("instruction {0} is not one that seccomp takes")]
    Instruction(usize),
    #[error("instruction {0} leads past the end")]
    PastTheEnd(usize),
    #[error("it reads scratch memory before writing it")]
    Unwritten,
}

impl Program {
    pub(super) fn decode(code: &[Instruction]) -> Result<Self, Malformed> {
        if !(1..=MAX_INSTRUCTIONS).contains(&code.len()) {
            return Err(Malformed::Length(code.len()));
        }
        let ops = code
            .iter()
            .enumerate()
            .map(|(at, &insn)| decode(insn, at + 1).ok_or(Malformed::Instruction(at)))
            .collect::<Result<Vec<_>, _>>()?;
        let reads = |operand| match operand {
            Operand::Register(register) => 1 << register,
            _ => 0,
        };
        let mut live = vec![0u32; ops.len()];
        for (at, &op) in ops.iter().enumerate().rev() {
            let from = |target: usize| live.get(target).copied().ok_or(Malformed::PastTheEnd(at));
            live[at] = match op {
                Op::Move(to, operand) => from(at + 1)? & !(1 << to) | reads(operand),
                Op::Compute(left, _, right) => {
                    from(at + 1)? & !(1 << A) | reads(left) | reads(right)
                }
                Op::Jump(target) => from(target)?,
                Op::Branch(_, operand, yes, no) => from(yes)? | from(no)? | 1 << A | reads(operand),
                Op::Return(operand) => reads(operand),
            };
        }
        // Only A and X start with a value, 0.
        if live[0] & !(1 << A | 1 << X) != 0 {
            return Err(Malformed::Unwritten);
        }
        Ok(Self { ops, live })
    }
}

impl Instruction {
    /// Whether a kernel would take this as a seccomp filter.
    pub fn are_well_formed(code: &[Instruction]) -> bool {
        Program::decode(code).is_ok()
    }
}

fn decode(Instruction { code, jt, jf, k }: Instruction, next: usize) -> Option<Op> {
    use linux_raw_sys::ptrace::*;
    let (a, x) = (Operand::Register(A), Operand::Register(X));
    let scratch = (k < 16).then_some(k as usize);
    let code = u32::from(u8::try_from(code).ok()?);
    let (class, mode, operation) = (code & 0x07, code & 0xf8, code & 0xf0);
    let by_constant = code & BPF_X == 0;
    let source = if by_constant { Operand::Constant(k) } else { x };
    let compute = |arithmetic| Op::Compute(a, arithmetic, source);
    let branch = |test| Op::Branch(test, source, next + usize::from(jt), next + usize::from(jf));
    let loaded = if class == BPF_LD { A } else { X };
    Some(match (class, mode, operation) {
        (BPF_LD, BPF_ABS, _) if k < INPUT_BYTES && k % 4 == 0 => Op::Move(A, Operand::Input(k)),
        (BPF_LD | BPF_LDX, BPF_IMM, _) => Op::Move(loaded, Operand::Constant(k)),
        (BPF_LD | BPF_LDX, BPF_LEN, _) => Op::Move(loaded, Operand::Constant(INPUT_BYTES)),
        (BPF_LD | BPF_LDX, BPF_MEM, _) => Op::Move(loaded, Operand::Register(scratch?)),
        (BPF_ST, 0, _) => Op::Move(scratch?, a),
        (BPF_STX, 0, _) => Op::Move(scratch?, x),
        (BPF_MISC, BPF_TAX, _) => Op::Move(X, a),
        (BPF_MISC, BPF_TXA, _) => Op::Move(A, x),
        (BPF_ALU, BPF_NEG, _) => Op::Compute(Operand::Constant(0), Arithmetic::Sub, a),
        (BPF_ALU, _, BPF_ADD) => compute(Arithmetic::Add),
        (BPF_ALU, _, BPF_SUB) => compute(Arithmetic::Sub),
        (BPF_ALU, _, BPF_MUL) => compute(Arithmetic::Mul),
        (BPF_ALU, _, BPF_DIV) if !by_constant || k != 0 => compute(Arithmetic::Div),
        (BPF_ALU, _, BPF_OR) => compute(Arithmetic::Or),
        (BPF_ALU, _, BPF_AND) => compute(Arithmetic::And),
        (BPF_ALU, _, BPF_XOR) => compute(Arithmetic::Xor),
        (BPF_ALU, _, BPF_LSH) if !by_constant || k < 32 => compute(Arithmetic::ShiftLeft),
        (BPF_ALU, _, BPF_RSH) if !by_constant || k < 32 => compute(Arithmetic::ShiftRight),
        (BPF_JMP, BPF_JA, _) => Op::Jump(next.checked_add(k as usize)?),
        (BPF_JMP, _, BPF_JEQ) => branch(Test::Equal),
        (BPF_JMP, _, BPF_JGT) => branch(Test::Greater),
        (BPF_JMP, _, BPF_JGE) => branch(Test::AtLeast),
        (BPF_JMP, _, BPF_JSET) => branch(Test::AnyBit),
        (BPF_RET, BPF_K, _) => Op::Return(Operand::Constant(k)),
        (BPF_RET, BPF_A, _) => Op::Return(a),
        _ => return None,
    })
}
