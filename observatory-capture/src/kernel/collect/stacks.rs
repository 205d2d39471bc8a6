//! Puts stacks of seccomp filters back together from their pieces, and keeps each one once.

use std::collections::HashMap;

use observatory_common::kernel::FilterReport;
use observatory_core::{
    files::recording::Record,
    model::{FilterStack, Gap, GapKind, Instruction, StackId},
};

use super::output::Output;

/// Of all distinct stacks together: 4 MiB.
const MAX_INSTRUCTIONS: usize = 512 << 10;
const MAX_STACKS: usize = 4096;
/// Only one stack for each CPU is ever on its way, unless pieces were lost.
const MAX_PARTIAL: usize = 1024;

#[derive(Default)]
pub struct Stacks {
    partial: HashMap<u32, FilterStack>,
    /// Whole stacks, until the report of the task that has them.
    arrived: HashMap<u32, StackId>,
    distinct: HashMap<FilterStack, StackId>,
    instructions: usize,
}

impl Stacks {
    pub fn add(&mut self, piece: &FilterReport, out: &mut Output) {
        if self.partial.len().max(self.arrived.len()) > MAX_PARTIAL {
            self.partial.clear();
            self.arrived.clear();
        }
        let filters = &mut self.partial.entry(piece.stack).or_default().0;
        if piece.start == 0 {
            filters.push(Vec::new());
        }
        if let Some(filter) = filters.last_mut() {
            filter.extend(
                piece.code.iter().take(piece.length.into()).copied().map(Instruction::from_bytes),
            );
        }
        if piece.is_last != 0
            && let Some(stack) = self.partial.remove(&piece.stack)
            && let Some(id) = self.intern(stack, out)
        {
            self.arrived.insert(piece.stack, id);
        }
    }

    /// The stack that the kernel has just sent under this number.
    pub fn claim(&mut self, number: u32, out: &mut Output) -> StackId {
        self.arrived.remove(&number).unwrap_or_else(|| unknown(out))
    }

    fn intern(&mut self, filters: FilterStack, out: &mut Output) -> Option<StackId> {
        if let Some(&id) = self.distinct.get(&filters) {
            return Some(id);
        }
        let instructions = self.instructions + filters.0.iter().map(Vec::len).sum::<usize>();
        if instructions > MAX_INSTRUCTIONS || self.distinct.len() == MAX_STACKS {
            return None;
        }
        let id = StackId(u32::try_from(self.distinct.len() + 1).ok()?);
        self.instructions = instructions;
        self.distinct.insert(filters.clone(), id);
        out.push(Record::Stack { id, filters });
        Some(id)
    }
}

/// Stands in for filters that were lost, and notes the gap.
pub fn unknown(out: &mut Output) -> StackId {
    let why = "a thread's seccomp filters could not be read, or there were too many to keep";
    out.lose(Gap::new(GapKind::LostEvents, why), 1);
    StackId::UNKNOWN
}
