//! An ordered binary decision diagram over the 512 bits that a filter is given.

use std::{collections::HashSet, ops::Index};

use super::verdict::{Return, Verdicts};

/// One of the eight 64-bit parts of a call, in the order in which diagrams test them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot(u8);

impl Slot {
    /// The architecture in the upper half, and the syscall's number in the lower.
    pub(super) const SYSCALL: Self = Self(0);
    pub(crate) const ADDRESS: Self = Self(7);

    pub(crate) const fn argument(index: u8) -> Self {
        Self(index + 1)
    }

    pub(crate) fn as_argument(self) -> Option<u8> {
        (self != Self::SYSCALL && self != Self::ADDRESS).then(|| self.0 - 1)
    }

    /// The highest bit is tested first, which keeps ranges small.
    pub(crate) fn bit(self, bit: u32) -> Var {
        Var(u32::from(self.0) * 64 + 63 - bit)
    }

    /// The bits of a mask, in the order in which they are tested.
    pub(crate) fn bits(self, mask: u64) -> impl Iterator<Item = Var> {
        (0..64).rev().filter(move |bit| mask >> bit & 1 == 1).map(move |bit| self.bit(bit))
    }

    /// The first variable that is tested after this slot.
    pub(super) fn end(self) -> Var {
        Var(self.bit(0).0 + 1)
    }
}

/// One bit of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Var(pub u32);

impl Var {
    /// Marks a leaf. It comes after every real variable.
    pub(crate) const LEAF: Self = Self(512);

    pub(super) fn slot(self) -> Slot {
        Slot((self.0 / 64 % 8) as u8)
    }

    /// Its place in its slot, as a mask.
    pub(crate) fn mask(self) -> u64 {
        1 << (63 - self.0 % 64)
    }
}

/// A function of a call, to a truth value or to a [`Return`]. Equal functions have equal ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Id(pub u32);

pub(super) const FALSE: Id = Id(0);
pub(super) const TRUE: Id = Id(1);

/// A test of one bit. A leaf keeps its [`Return`] in the place of the two branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Node {
    pub var: Var,
    pub clear: Id,
    pub set: Id,
}

impl Node {
    pub(crate) fn leaf(result: Return) -> Self {
        Self { var: Var::LEAF, clear: Id(result.value), set: Id(result.exact.into()) }
    }

    pub(super) fn result(self) -> Option<Return> {
        (self.var == Var::LEAF).then_some(Return { value: self.clear.0, exact: self.set.0 == 1 })
    }
}

/// Some of the bits of a call.
#[derive(Clone, Copy, Default)]
pub(super) struct Partial {
    masks: [u64; 8],
    values: [u64; 8],
}

impl Partial {
    pub(super) fn with(mut self, slot: Slot, mask: u64, value: u64) -> Self {
        self.masks[usize::from(slot.0)] |= mask;
        self.values[usize::from(slot.0)] |= value & mask;
        self
    }

    /// The known bits of a slot, with the others clear.
    pub(super) fn value(&self, slot: Slot) -> u64 {
        self.values[usize::from(slot.0)]
    }

    pub(super) fn get(&self, var: Var) -> Option<bool> {
        let slot = var.0 as usize / 64;
        (self.masks.get(slot)? & var.mask() != 0).then(|| self.values[slot] & var.mask() != 0)
    }
}

/// Nodes that come after their branches.
#[derive(Debug, Default)]
pub(super) struct Diagram(pub Vec<Node>);

impl Index<Id> for Diagram {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.0[id.0 as usize]
    }
}

impl Diagram {
    /// The nodes that `root` leads to, in an order that depends only on the function. So two
    /// diagrams give the same list just if they give every call the same result.
    pub(crate) fn canonical(&self, root: Id) -> Vec<Node> {
        let mut nodes = Vec::new();
        self.copy_into(&mut nodes, root, &mut vec![None; self.0.len()]);
        nodes
    }

    /// It recurses no deeper than a call has bits.
    fn copy_into(&self, nodes: &mut Vec<Node>, id: Id, copies: &mut [Option<Id>]) -> Id {
        if let Some(copy) = copies[id.0 as usize] {
            return copy;
        }
        let mut node = self[id];
        if node.var != Var::LEAF {
            node.clear = self.copy_into(nodes, node.clear, copies);
            node.set = self.copy_into(nodes, node.set, copies);
        }
        let copy = Id(nodes.len().try_into().expect("there are no more copies than ids"));
        nodes.push(node);
        *copies[id.0 as usize].insert(copy)
    }

    /// The function when `var` is clear and when it is set. It must test nothing earlier.
    pub(crate) fn branches(&self, id: Id, var: Var) -> (Id, Id) {
        let node = self.0[id.0 as usize];
        if node.var.0 == var.0 { (node.clear, node.set) } else { (id, id) }
    }

    /// Follows the known bits as far as they lead.
    pub(super) fn follow(&self, mut id: Id, known: &Partial) -> Id {
        while let Some(bit) = known.get(self[id].var) {
            id = if bit { self[id].set } else { self[id].clear };
        }
        id
    }

    /// Every node that calls with these bits can reach, stopping at those that test `end` or later.
    pub(crate) fn reachable(&self, root: Id, known: &Partial, end: Var) -> Vec<Id> {
        let (mut found, mut seen, mut pending) = (Vec::new(), HashSet::new(), vec![root]);
        while let Some(id) = pending.pop() {
            let id = self.follow(id, known);
            if seen.insert(id) {
                found.push(id);
                if self[id].var < end {
                    pending.extend([self[id].set, self[id].clear]);
                }
            }
        }
        found
    }

    /// What becomes of the calls that have these bits.
    pub(super) fn verdicts(&self, root: Id, known: &Partial) -> Verdicts {
        let leaves = self.reachable(root, known, Var::LEAF).into_iter();
        leaves
            .filter_map(|id| Some(self[id].result()?.verdict().into()))
            .fold(Verdicts::default(), Verdicts::union)
    }

    /// The verdicts below each node.
    pub(super) fn summaries(&self) -> Vec<Verdicts> {
        let mut all: Vec<Verdicts> = Vec::with_capacity(self.0.len());
        for node in &self.0 {
            all.push(match node.result() {
                Some(result) => result.verdict().into(),
                None => all[node.clear.0 as usize].union(all[node.set.0 as usize]),
            });
        }
        all
    }
}
