//! Puts stacks of seccomp filters back together from their pieces, and keeps each one once.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use observatory_common::kernel::FilterReport;
use observatory_core::{
    files::recording::Record,
    model::{FilterStack, Gap, GapKind, Instruction, SandboxId, StackId},
};

use super::output::Output;

/// Of the distinct stacks of one sandbox together: 4 MiB. As much is kept of ended sandboxes' stacks,
/// since the next sandbox mostly has the same.
const MAX_INSTRUCTIONS: usize = 512 << 10;
const MAX_STACKS: usize = 4096;
/// Only one stack for each CPU is ever on its way, unless pieces were lost.
const MAX_PARTIAL: usize = 1024;

#[derive(Default)]
struct SandboxStacks {
    /// From [`Stacks::written`].
    stacks: HashSet<Arc<FilterStack>>,
    instructions: usize,
}

#[derive(Default)]
pub struct Stacks {
    partial: HashMap<u32, FilterStack>,
    /// Whole stacks, until the report of the task that has them.
    arrived: HashMap<u32, FilterStack>,
    written: HashMap<Arc<FilterStack>, StackId>,
    sandboxes: HashMap<SandboxId, SandboxStacks>,
    last_id: u32,
}

impl Stacks {
    pub fn add(&mut self, piece: &FilterReport) {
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
        if piece.is_last != 0 {
            self.arrived.extend(self.partial.remove_entry(&piece.stack));
        }
    }

    /// The stack that the kernel has just sent under this number.
    pub fn claim(&mut self, number: u32, sandbox: SandboxId, out: &mut Output) -> StackId {
        let id = self.arrived.remove(&number).and_then(|stack| self.intern(stack, sandbox, out));
        id.unwrap_or_else(|| unknown(sandbox, out))
    }

    fn intern(
        &mut self,
        stack: FilterStack,
        sandbox: SandboxId,
        out: &mut Output,
    ) -> Option<StackId> {
        let own = self.sandboxes.entry(sandbox).or_default();
        if own.stacks.contains(&stack) {
            return self.written.get(&stack).copied();
        }
        if own.instructions + stack.instructions() > MAX_INSTRUCTIONS
            || own.stacks.len() == MAX_STACKS
        {
            return None;
        }
        own.instructions += stack.instructions();
        let known = self.written.get_key_value(&stack).map(|(stack, &id)| (stack.clone(), id));
        let (stack, id) = known.unwrap_or_else(|| {
            self.last_id += 1;
            let id = StackId(self.last_id);
            out.push(Record::Stack { id, filters: stack.clone() });
            (Arc::new(stack), id)
        });
        self.written.insert(stack.clone(), id);
        own.stacks.insert(stack);
        Some(id)
    }

    pub fn forget(&mut self, ended: &[SandboxId]) {
        if ended.iter().filter_map(|id| self.sandboxes.remove(id)).count() == 0 {
            return;
        }
        let is_in_use = |stack: &Arc<FilterStack>| Arc::strong_count(stack) > 1;
        let unused = self.written.keys().filter(|stack| !is_in_use(stack));
        if unused.map(|stack| stack.instructions()).sum::<usize>() > MAX_INSTRUCTIONS {
            self.written.retain(|stack, _| is_in_use(stack));
        }
    }
}

/// Stands in for filters that were lost, and notes the gap.
pub fn unknown(sandbox: SandboxId, out: &mut Output) -> StackId {
    let why = "a thread's seccomp filters could not be read, or there were too many to keep";
    out.lose(Gap { sandbox: Some(sandbox), ..Gap::new(GapKind::LostEvents, why) }, 1);
    StackId::UNKNOWN
}
