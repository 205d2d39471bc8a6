//! Random filters, and calls that are likely to lie on the edges of their tests.

use fastrand::Rng;
use libc::*;
use observatory_core::{
    analysis::seccomp::Call,
    model::{FilterStack, Instruction},
};

use super::oracle::{instruction, with_password};
use crate::support::arch::{ARCH, COMPAT, NATIVE};

const SCRATCH_WORDS: u32 = 3;

pub struct Generator {
    pub rng: Rng,
    /// Filters and calls draw on the same few values, or no test for equality would ever hold.
    values: [u32; 6],
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (small, any) = (rng.u32(..300), rng.u32(..));
        let values = [0, small, rng.u32(..8), any, 1 << rng.u32(..32), u32::MAX >> rng.u32(..32)];
        Self { rng, values }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn value(&mut self) -> u32 {
        let value = self.pick(&self.values.clone());
        value.wrapping_add_signed(self.pick(&[0, 0, 0, 0, 1, -1]))
    }

    fn result(&mut self) -> u32 {
        let errno = SECCOMP_RET_ERRNO | self.rng.u32(..5000);
        let others = [SECCOMP_RET_TRAP, SECCOMP_RET_KILL_THREAD, SECCOMP_RET_KILL_PROCESS];
        let rare = [SECCOMP_RET_LOG, SECCOMP_RET_TRACE, SECCOMP_RET_USER_NOTIF, 0x0004_0000];
        match self.rng.u8(..10) {
            0..4 => SECCOMP_RET_ALLOW,
            4..7 => errno,
            7 | 8 => self.pick(&others),
            _ => self.pick(&rare),
        }
    }

    /// One instruction, with `left` more after it.
    fn instruction(&mut self, left: usize) -> Instruction {
        let plain = |code, k| instruction(code, k, 0, 0);
        let (source, value) = (self.pick(&[BPF_K, BPF_K, BPF_K, BPF_X]), self.value());
        let scratch = self.rng.u32(..SCRATCH_WORDS);
        let [jt, jf] = [(); 2].map(|()| self.rng.usize(..left.min(12)).try_into().unwrap());
        match self.rng.u8(..40) {
            0..4 => plain(BPF_LD | BPF_ABS, self.pick(&[0, 0, 4])),
            4..11 => plain(BPF_LD | BPF_ABS, 4 * self.rng.u32(2..16)),
            11..23 => {
                let test = self.pick(&[BPF_JEQ, BPF_JEQ, BPF_JGT, BPF_JGE, BPF_JSET]);
                let k = self.pick(&[value, value, value, value, NATIVE.audit_number(), 1 << 30]);
                instruction(BPF_JMP | test | source, k, jt, jf)
            }
            23..27 => {
                let operation = self.pick(&[BPF_AND, BPF_AND, BPF_OR, BPF_XOR, BPF_ADD, BPF_SUB]);
                plain(BPF_ALU | operation | source, value)
            }
            27 => plain(BPF_ALU | self.pick(&[BPF_LSH, BPF_RSH]) | source, value % 32),
            28 => plain(BPF_ALU | self.pick(&[BPF_MUL, BPF_DIV]) | source, value % 7 + 1),
            29 => plain(self.pick(&[BPF_ALU | BPF_NEG, BPF_LD | BPF_LEN, BPF_LDX | BPF_LEN]), 0),
            30 | 31 => plain(self.pick(&[BPF_LD, BPF_LDX]) | BPF_IMM, value),
            32 => plain(BPF_MISC | self.pick(&[BPF_TAX, BPF_TXA]), 0),
            33 | 34 => plain(self.pick(&[BPF_ST, BPF_STX]), scratch),
            35 | 36 => plain(self.pick(&[BPF_LD, BPF_LDX]) | BPF_MEM, scratch),
            37 => plain(BPF_JMP | BPF_JA, jt.into()),
            _ => plain(BPF_RET, self.result()),
        }
    }

    pub fn filter(&mut self) -> Vec<Instruction> {
        let mut code: Vec<_> = (0..SCRATCH_WORDS).map(|k| instruction(BPF_ST, k, 0, 0)).collect();
        let length = self.rng.usize(1..40);
        // Jumps may land on any of four endings. The first returns bits of A, so that arithmetic
        // shows in the errno; a jump into its middle could return any action, so none goes there.
        code.extend((0..length).rev().map(|left| self.instruction(left + 4)));
        code.push(instruction(BPF_JMP | BPF_JA, 3, 0, 0));
        code.extend([(); 3].map(|()| instruction(BPF_RET, self.result(), 0, 0)));
        code.extend([
            instruction(BPF_ALU | BPF_RSH, self.pick(&[0, 0, 5, 29]), 0, 0),
            instruction(BPF_ALU | BPF_AND, 7, 0, 0),
            instruction(BPF_ALU | BPF_OR, SECCOMP_RET_ERRNO, 0, 0),
            instruction(BPF_RET | BPF_A, 0, 0, 0),
        ]);
        with_password(&code)
    }

    pub fn stack(&mut self) -> FilterStack {
        (0..self.pick(&[1, 1, 2, 3])).map(|_| self.filter()).collect()
    }

    pub fn call(&mut self) -> Call {
        let abi = self.pick(&[&[NATIVE], ARCH.abis()].concat());
        let number = match self.value() % (1 << 30) {
            335 | 336 => 0,
            number => number,
        };
        let args = [(); 6].map(|()| {
            let upper = if abi == COMPAT || self.rng.bool() { 0 } else { self.value() };
            u64::from(upper) << 32 | u64::from(self.value())
        });
        Call { abi, number, args, address: 0 }
    }
}
