//! Runs a stack of filters on every possible call at once.
//!
//! Filters only jump forward. One pass forward finds the states in which each instruction can be
//! reached, and one pass back gives each state the diagram of what the filter then returns. Whatever
//! is too much work becomes "unknown" on its own, and spoils only the calls that depend on it.

use std::collections::HashMap;

use super::{
    builder::{Builder, Work},
    diagram::Id,
    program::{A, Arithmetic, Op, Operand, Program, REGISTERS, Test},
    verdict::Return,
    word::{self, Word},
};
use crate::model::FilterStack;

/// The kernel's limit for all the filters of a thread.
const MAX_STACK_INSTRUCTIONS: usize = 32_768;
const STEPS: u32 = 2_400_000;
const MAX_STATES: usize = 2 * MAX_STACK_INSTRUCTIONS;
const MAX_STATES_OF_ONE_INSTRUCTION: usize = 64;

/// The result of a stack for every call.
pub(super) struct Execution {
    pub builder: Builder,
    pub root: Id,
    /// Why some filters could not be run at all.
    pub malformed: Vec<String>,
}

pub(super) fn execute(stack: &FilterStack) -> Execution {
    let mut machine = Machine::new();
    let mut root = machine.builder.leaf(Return::ALLOW);
    let (mut exact, mut malformed, mut instructions) = (true, Vec::new(), 0);
    // Oldest first: a filter that the guest adds cannot use up the work due to the runtime's.
    for (code, number) in stack.0.iter().rev().zip(1..) {
        instructions += code.len().max(1);
        if instructions > MAX_STACK_INSTRUCTIONS {
            malformed.push(format!("the stack has over {MAX_STACK_INSTRUCTIONS} instructions"));
            break;
        }
        match Program::decode(code) {
            Ok(program) => {
                let newer = machine.run(&program);
                let stacked = match number {
                    1 => Some(newer),
                    _ => machine.builder.attempt(|b| b.combine(newer, root, Return::stacked)),
                };
                exact &= stacked.is_some();
                root = stacked.unwrap_or(root);
            }
            Err(problem) => malformed.push(format!("filter {number}: {problem}")),
        }
    }
    // A filter that was left out can only have made the result stricter.
    exact &= malformed.is_empty();
    let (builder, root) =
        machine.builder.keep_only(root, |result| Return { exact: exact && result.exact, ..result });
    Execution { builder, root, malformed }
}

/// A word by its index in [`Machine::words`], or `None` if it was too much work to compute.
type Value = Option<u32>;
type Registers = [Value; REGISTERS];

/// An instruction, and one of the states in which it is reached; `None` if there were too many.
type Place = Option<(usize, usize)>;

/// Where a state leads.
enum Step {
    Result(Id),
    Next(Place),
    /// The test is `None` if it is unknown.
    Branch(Option<Id>, Place, Place),
    /// A division, which ends the filter with 0 if its test holds.
    Divide(Option<Id>, Place),
}

struct Machine {
    builder: Builder,
    words: Vec<Word>,
    indices: HashMap<Word, u32>,
    states_left: usize,
    unknown: Id,
}

impl Machine {
    fn new() -> Self {
        let mut builder = Builder::new();
        builder.grant(STEPS);
        let unknown = builder.leaf(Return::UNKNOWN);
        let (words, indices) = Default::default();
        Self { builder, words, indices, states_left: MAX_STATES, unknown }
    }

    fn run(&mut self, program: &Program) -> Id {
        let mut states: Vec<Vec<Registers>> = vec![Vec::new(); program.ops.len()];
        states[0].push([self.value(word::constant(0)); REGISTERS]);
        let mut steps: Vec<Vec<Step>> = Vec::new();
        for at in 0..program.ops.len() {
            let here = std::mem::take(&mut states[at]).into_iter();
            steps.push(here.map(|state| self.step(program, at, state, &mut states)).collect());
        }

        let mut results: Vec<Vec<Id>> = vec![Vec::new(); steps.len()];
        let (unknown, zero) = (self.unknown, self.builder.leaf(Return::new(0)));
        for (at, steps) in steps.iter().enumerate().rev() {
            let from = |place: Place| place.map_or(unknown, |(at, state)| results[at][state]);
            let result = |step: &Step| match *step {
                Step::Result(result) => result,
                Step::Next(next) => from(next),
                Step::Branch(test, yes, no) => self.join(test, from(yes), from(no)),
                Step::Divide(by_zero, next) => self.join(by_zero, zero, from(next)),
            };
            results[at] = steps.iter().map(result).collect();
        }
        results[0][0]
    }

    fn step(
        &mut self,
        program: &Program,
        at: usize,
        mut registers: Registers,
        states: &mut [Vec<Registers>],
    ) -> Step {
        let mut go = |this: &mut Self, to: usize, registers| {
            this.enter(&mut states[to], program.live[to], registers).map(|state| (to, state))
        };
        match program.ops[at] {
            Op::Move(to, Operand::Register(from)) => {
                registers[to] = registers[from];
                Step::Next(go(self, at + 1, registers))
            }
            Op::Move(to, operand) => {
                registers[to] = self.read(operand, &registers).and_then(|word| self.value(word));
                Step::Next(go(self, at + 1, registers))
            }
            Op::Compute(left, arithmetic, right) => {
                let (left, right) = (self.read(left, &registers), self.read(right, &registers));
                let result =
                    self.attempt(left, right, |b, x, y| word::compute(b, x, arithmetic, y));
                registers[A] = result.and_then(|word| self.value(word));
                let next = go(self, at + 1, registers);
                match arithmetic {
                    Arithmetic::Div => {
                        Step::Divide(self.test(right, Test::Equal, Some(word::constant(0))), next)
                    }
                    _ => Step::Next(next),
                }
            }
            Op::Jump(to) => Step::Next(go(self, to, registers)),
            Op::Branch(test, operand, yes, no) => {
                let a = self.read(Operand::Register(A), &registers);
                let operand = self.read(operand, &registers);
                let test = self.test(a, test, operand);
                Step::Branch(test, go(self, yes, registers), go(self, no, registers))
            }
            Op::Return(Operand::Constant(k)) => Step::Result(self.builder.leaf(Return::new(k))),
            Op::Return(operand) => {
                let returned = self.read(operand, &registers);
                let result = returned.and_then(|a| self.builder.attempt(|b| word::result(b, &a)));
                Step::Result(result.unwrap_or(self.unknown))
            }
        }
    }

    /// Finds or adds a state. Registers that are never read again do not tell states apart.
    fn enter(&mut self, known: &mut Vec<Registers>, live: u32, all: Registers) -> Option<usize> {
        let state =
            std::array::from_fn(|register| all[register].filter(|_| live >> register & 1 == 1));
        known.iter().position(|other| *other == state).or_else(|| {
            (known.len() < MAX_STATES_OF_ONE_INSTRUCTION && self.states_left > 0).then(|| {
                self.states_left -= 1;
                known.push(state);
                known.len() - 1
            })
        })
    }

    fn read(&mut self, operand: Operand, registers: &Registers) -> Option<Word> {
        match operand {
            Operand::Constant(k) => Some(word::constant(k)),
            Operand::Input(offset) => Some(word::input(&mut self.builder, offset)),
            Operand::Register(from) => registers[from].map(|index| self.words[index as usize]),
        }
    }

    fn value(&mut self, word: Word) -> Value {
        let next = u32::try_from(self.words.len()).ok()?;
        let index = *self.indices.entry(word).or_insert(next);
        if index == next {
            self.words.push(word);
        }
        Some(index)
    }

    fn attempt<T>(
        &mut self,
        a: Option<Word>,
        b: Option<Word>,
        work: impl FnOnce(&mut Builder, Word, Word) -> Work<T>,
    ) -> Option<T> {
        let (a, b) = a.zip(b)?;
        self.builder.attempt(|builder| work(builder, a, b))
    }

    fn test(&mut self, a: Option<Word>, test: Test, b: Option<Word>) -> Option<Id> {
        self.attempt(a, b, |builder, a, b| word::test(builder, a, test, b))
    }

    fn join(&mut self, test: Option<Id>, yes: Id, no: Id) -> Id {
        test.and_then(|test| self.builder.attempt(|b| b.choose(test, yes, no)))
            .or_else(|| self.builder.attempt(|b| b.combine(yes, no, Return::either)))
            .unwrap_or(self.unknown)
    }
}
