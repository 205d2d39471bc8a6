//! Puts stacks of seccomp filters back together from their pieces, and keeps each one once.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use observatory_common::kernel::FilterReport;
use observatory_core::{
    files::Record,
    model::{FilterStack, Gap, GapKind, Instruction, SandboxId, StackId},
};

use super::output::Output;

/// The limit for one sandbox's distinct stacks: 4 MiB. As much is kept of ended sandboxes' stacks,
/// since the next sandbox mostly has the same.
const MAX_INSTRUCTIONS: usize = 512 << 10;
const MAX_STACKS: usize = 4096;
/// The most stacks of one sandbox that may be arriving. Unless reports were lost, each CPU sends one.
const MAX_INCOMING: usize = 1024;
const MAX_CLAIMED: usize = 16;

/// A stack whose pieces are arriving, or that waits for the report of the task that has it.
#[derive(Default)]
struct Incoming {
    filters: Vec<Vec<Instruction>>,
    is_whole: bool,
}

impl Incoming {
    fn instructions(&self) -> usize {
        self.filters.iter().map(Vec::len).sum()
    }
}

#[derive(Default)]
struct SandboxStacks {
    /// By the kernel's number, and so oldest first.
    incoming: BTreeMap<u32, Incoming>,
    /// The last numbers that were claimed. A child can show its parent's stack before the parent does.
    claimed: VecDeque<(u32, StackId)>,
    /// The stacks that its tasks have had.
    used: HashSet<StackId>,
    instructions: usize,
    /// The last of them. The next one mostly adds a filter to it, and shares the rest.
    last: FilterStack,
}

#[derive(Default)]
pub(crate) struct Stacks {
    /// The stacks that are in the recording, and that a later record may name.
    written: HashMap<FilterStack, StackId>,
    sandboxes: HashMap<SandboxId, SandboxStacks>,
    /// The stacks that have left `written` since [`Self::take_unused`].
    unused: Vec<StackId>,
    last_id: u32,
}

impl Stacks {
    pub(crate) fn add(&mut self, sandbox: SandboxId, piece: &FilterReport) {
        let incoming = &mut self.sandboxes.entry(sandbox).or_default().incoming;
        if !incoming.contains_key(&piece.stack) {
            let mut instructions: usize = incoming.values().map(Incoming::instructions).sum();
            while (incoming.len() >= MAX_INCOMING || instructions > MAX_INSTRUCTIONS)
                && let Some((_, oldest)) = incoming.pop_first()
            {
                instructions -= oldest.instructions();
            }
            // The start of this stack was among those dropped, and the rest would pass for the whole.
            if piece.is_first == 0 {
                return;
            }
        }
        let Incoming { filters, is_whole } = incoming.entry(piece.stack).or_default();
        if piece.start == 0 {
            filters.push(Vec::new());
        }
        if let Some(filter) = filters.last_mut() {
            filter.extend(
                piece.code.iter().take(piece.length.into()).copied().map(Instruction::from_bytes),
            );
        }
        *is_whole = piece.is_last != 0;
    }

    /// The stack that the kernel has just sent under this number.
    pub(crate) fn claim(
        &mut self,
        number: u32,
        sandbox: SandboxId,
        out: &mut Output,
    ) -> Option<StackId> {
        if let Some(&(_, id)) =
            self.sandboxes.get(&sandbox)?.claimed.iter().find(|it| it.0 == number)
        {
            return Some(id);
        }
        let id = self.assemble(number, sandbox, out)?;
        let claimed = &mut self.sandboxes.get_mut(&sandbox)?.claimed;
        claimed.push_front((number, id));
        claimed.truncate(MAX_CLAIMED);
        Some(id)
    }

    fn assemble(&mut self, number: u32, sandbox: SandboxId, out: &mut Output) -> Option<StackId> {
        let own = self.sandboxes.get_mut(&sandbox)?;
        let filters = own.incoming.remove(&number).filter(|it| it.is_whole)?.filters;
        let mut stack = FilterStack::from_iter(filters);
        for (filter, earlier) in stack.0.iter_mut().rev().zip(own.last.0.iter().rev()) {
            if filter == earlier {
                filter.clone_from(earlier);
            }
        }
        let known = self.written.get(&stack).copied();
        if known.is_some_and(|id| own.used.contains(&id)) {
            return known;
        }
        if own.instructions + stack.instructions() > MAX_INSTRUCTIONS
            || own.used.len() >= MAX_STACKS
        {
            return None;
        }
        own.instructions += stack.instructions();
        let id = known.unwrap_or_else(|| {
            self.last_id += 1;
            let id = StackId(self.last_id);
            own.last = stack.clone();
            self.written.insert(stack.clone(), id);
            out.push(Record::Stack { id, filters: stack });
            id
        });
        own.used.insert(id);
        Some(id)
    }

    /// A task has brought this stack with it into the sandbox.
    pub(crate) fn keep_for(&mut self, sandbox: SandboxId, stack: Option<StackId>) {
        if let Some(id) = stack {
            self.sandboxes.entry(sandbox).or_default().used.insert(id);
        }
    }

    pub(crate) fn forget(&mut self, ended: &[SandboxId]) {
        if ended.iter().filter_map(|id| self.sandboxes.remove(id)).count() == 0 {
            return;
        }
        let used: HashSet<_> = self.sandboxes.values().flat_map(|own| &own.used).collect();
        let unused = self.written.iter().filter(|(_, id)| !used.contains(id));
        if unused.map(|(stack, _)| stack.instructions()).sum::<usize>() > MAX_INSTRUCTIONS {
            self.unused
                .extend(self.written.extract_if(|_, id| !used.contains(id)).map(|(_, id)| id));
        }
    }

    /// The stacks that no later record will name. Each is returned once.
    pub(crate) fn take_unused(&mut self) -> Vec<StackId> {
        std::mem::take(&mut self.unused)
    }
}

/// Stands in for filters that were lost, and notes the gap.
pub(crate) fn unknown(sandbox: SandboxId, out: &mut Output) -> StackId {
    let why = "a thread's seccomp filters could not be read, or there were too many to keep";
    out.lose(Gap { sandbox: Some(sandbox), ..Gap::new(GapKind::LostEvents, why) }, 1);
    StackId::UNKNOWN
}
