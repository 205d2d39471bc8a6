//! Counts entries by who made them, between one harvest and the next.

use std::collections::HashMap;

use observatory_core::model::{Phase, Role, Row, SandboxId, Surface, Text};

use super::symbols::{FunctionId, Symbols};

/// The columns of a row that come from the task.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Context {
    pub sandbox: SandboxId,
    pub role: Role,
    pub phase: Phase,
    pub step: Option<Text>,
    pub filtered: bool,
}

/// Most entries follow one of the same context, so they need only an increment, and no hashing.
#[derive(Default)]
pub(crate) struct Tally {
    current: Option<Context>,
    /// The counts of `current`, by function.
    recent: Vec<u64>,
    /// The functions whose count in `recent` is not 0.
    touched: Vec<FunctionId>,
    settled: HashMap<Context, HashMap<FunctionId, u64>>,
}

impl Tally {
    /// Whose the next entries are.
    pub(crate) fn switch_to(&mut self, context: Context) {
        if self.current.as_ref() != Some(&context) {
            self.settle();
            self.current = Some(context);
        }
    }

    pub(crate) fn count(&mut self, function: FunctionId) {
        let count = function.slot(&mut self.recent);
        if *count == 0 {
            self.touched.push(function);
        }
        *count += 1;
    }

    pub(crate) fn take(&mut self, symbols: &Symbols) -> Vec<(Row, u64)> {
        self.settle();
        let mut rows = Vec::new();
        for (Context { sandbox, role, phase, step, filtered }, counts) in self.settled.drain() {
            let base =
                Row { sandbox, phase, step, filtered, ..Row::new(&role, Surface::Kfunc, "") };
            rows.extend(counts.into_iter().map(|(function, count)| {
                let (name, subsystem) = symbols.describe(function).clone();
                (Row { name, detail: Some(subsystem), ..base.clone() }, count)
            }));
        }
        rows
    }

    fn settle(&mut self) {
        let Some(context) = self.current.clone() else { return };
        let counts = self.settled.entry(context).or_default();
        for function in self.touched.drain(..) {
            let count = std::mem::take(&mut self.recent[function.index()]);
            *counts.entry(function).or_default() += count;
        }
    }
}
