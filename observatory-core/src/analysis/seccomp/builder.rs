//! Makes and combines decision diagrams, within a budget of work.
//!
//! Work is counted in steps, not time, so that one recording gives one answer on every machine.

use std::ops::Deref;

use super::{
    diagram::{Diagram, FALSE, Id, Node, Partial, TRUE, Var},
    verdict::Return,
};

/// The most steps of one attempt.
const LARGE_ATTEMPT: u32 = 200_000;
/// The most steps of one attempt once half the budget has gone on large ones. It is enough for an
/// ordinary rule, so that one hard part of a filter does not take the rest with it.
const SMALL_ATTEMPT: u32 = 1_000;
const CACHE_BITS: u32 = 15;
const VACANT: Id = Id(u32::MAX);

#[derive(Debug)]
pub(super) struct OutOfWork;
pub(super) type Work<T> = Result<T, OutOfWork>;

/// Tells one operation's cached results from another's. Tags count down, as ids count up.
#[derive(Clone, Copy)]
struct Tag(Id);

pub(super) struct Builder {
    diagram: Diagram,
    /// An open-addressed set of the nodes, at most half full.
    unique: Vec<Id>,
    /// Recent results by their operands. A collision overwrites.
    cache: Vec<([Id; 3], Id)>,
    last_tag: Tag,
    left: u32,
    left_for_large: u32,
    left_in_attempt: u32,
}

impl Deref for Builder {
    type Target = Diagram;

    fn deref(&self) -> &Diagram {
        &self.diagram
    }
}

fn hash(a: u32, b: u32, c: u32, bits: u32) -> usize {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = ((u64::from(a) << 32 | u64::from(b)).wrapping_mul(ODD) ^ u64::from(c))
        .rotate_left(23)
        .wrapping_mul(ODD);
    (mixed >> 32) as usize >> (32 - bits)
}

impl Builder {
    pub(super) fn new() -> Self {
        let mut builder = Self {
            diagram: Diagram::default(),
            unique: vec![VACANT; 1 << 10],
            cache: vec![([VACANT; 3], VACANT); 1 << CACHE_BITS],
            last_tag: Tag(VACANT),
            left: 0,
            left_for_large: 0,
            left_in_attempt: 0,
        };
        // The truth values borrow two leaves that `Return::new` never makes.
        for truth in [FALSE, TRUE] {
            builder.leaf(Return { value: truth.0 + 1, exact: true });
        }
        builder
    }

    /// Replaces what is left of the budget.
    pub(crate) fn grant(&mut self, steps: u32) {
        (self.left, self.left_for_large) = (steps, steps / 2);
    }

    /// Does one piece of work, or gives `None` if that takes more than its share of the budget.
    pub(crate) fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Work<T>) -> Option<T> {
        let share = self.left_for_large.clamp(SMALL_ATTEMPT, LARGE_ATTEMPT).min(self.left);
        self.left_in_attempt = share;
        let result = work(self).ok();
        let spent = share - self.left_in_attempt;
        self.left -= spent;
        if spent > SMALL_ATTEMPT {
            self.left_for_large = self.left_for_large.saturating_sub(spent);
        }
        result
    }

    pub(super) fn spend(&mut self, steps: usize) -> Work<()> {
        match u32::try_from(steps) {
            Ok(steps) if steps <= self.left_in_attempt => self.left_in_attempt -= steps,
            _ => {
                self.left_in_attempt = 0;
                return Err(OutOfWork);
            }
        }
        Ok(())
    }

    pub(crate) fn leaf(&mut self, result: Return) -> Id {
        self.intern(Node::leaf(result))
    }

    /// The branches must test only variables after `var`.
    pub(super) fn node(&mut self, var: Var, clear: Id, set: Id) -> Id {
        if clear.0 == set.0 { set } else { self.intern(Node { var, clear, set }) }
    }

    /// Where `node` is in the set, or belongs.
    fn place(&self, node: Node) -> usize {
        let mut at = hash(node.clear.0, node.set.0, node.var.0, self.unique.len().ilog2());
        while self.unique[at].0 != VACANT.0 && self.diagram[self.unique[at]] != node {
            at = (at + 1) & (self.unique.len() - 1);
        }
        at
    }

    fn intern(&mut self, node: Node) -> Id {
        let at = self.place(node);
        if self.unique[at].0 != VACANT.0 {
            return self.unique[at];
        }
        let id = Id(u32::try_from(self.diagram.0.len()).expect("the budget bounds the nodes"));
        self.diagram.0.push(node);
        self.unique[at] = id;
        if self.diagram.0.len() * 2 > self.unique.len() {
            self.unique = vec![VACANT; self.unique.len() * 4];
            for known in (0..=id.0).map(Id) {
                let at = self.place(self.diagram[known]);
                self.unique[at] = known;
            }
        }
        id
    }

    fn cached(&mut self, key: [Id; 3], work: impl FnOnce(&mut Self) -> Work<Id>) -> Work<Id> {
        let at = hash(key[0].0, key[1].0, key[2].0, CACHE_BITS);
        if self.cache[at].0 != key {
            self.cache[at] = (key, work(self)?);
        }
        Ok(self.cache[at].1)
    }

    fn new_tag(&mut self) -> Tag {
        self.last_tag.0.0 -= 1;
        self.last_tag
    }

    /// `yes` where `test` holds, and `no` elsewhere.
    pub(super) fn choose(&mut self, test: Id, yes: Id, no: Id) -> Work<Id> {
        self.spend(1)?;
        match (test, yes, no) {
            (FALSE, ..) => return Ok(no),
            (TRUE, ..) => return Ok(yes),
            (_, TRUE, FALSE) => return Ok(test),
            _ if yes.0 == no.0 => return Ok(yes),
            _ => {}
        }
        let (top, below) = (self[test], self[yes].var.min(self[no].var));
        if top.var.0 < below.0 && (top.clear, top.set) == (FALSE, TRUE) {
            return Ok(self.node(top.var, no, yes));
        }
        self.cached([test, yes, no], |this| {
            let var = top.var.min(below);
            let (test, yes, no) =
                (this.branches(test, var), this.branches(yes, var), this.branches(no, var));
            let clear = this.choose(test.0, yes.0, no.0)?;
            let set = this.choose(test.1, yes.1, no.1)?;
            Ok(this.node(var, clear, set))
        })
    }

    pub(crate) fn not(&mut self, a: Id) -> Work<Id> {
        self.choose(a, FALSE, TRUE)
    }

    pub(super) fn and(&mut self, a: Id, b: Id) -> Work<Id> {
        self.choose(a, b, FALSE)
    }

    pub(super) fn or(&mut self, a: Id, b: Id) -> Work<Id> {
        self.choose(a, TRUE, b)
    }

    pub(crate) fn xor(&mut self, a: Id, b: Id) -> Work<Id> {
        let flipped = self.not(b)?;
        self.choose(a, flipped, b)
    }

    /// Joins the results of two diagrams, call by call.
    pub(crate) fn combine(&mut self, a: Id, b: Id, join: fn(Return, Return) -> Return) -> Work<Id> {
        let tag = self.new_tag();
        self.combine_tagged(a, b, join, tag)
    }

    fn combine_tagged(
        &mut self,
        a: Id,
        b: Id,
        join: fn(Return, Return) -> Return,
        tag: Tag,
    ) -> Work<Id> {
        self.spend(1)?;
        if let Some((a, b)) = self[a].result().zip(self[b].result()) {
            return Ok(self.leaf(join(a, b)));
        }
        self.cached([a, b, tag.0], |this| {
            let var = this[a].var.min(this[b].var);
            let (a, b) = (this.branches(a, var), this.branches(b, var));
            let clear = this.combine_tagged(a.0, b.0, join, tag)?;
            let set = this.combine_tagged(a.1, b.1, join, tag)?;
            Ok(this.node(var, clear, set))
        })
    }

    /// Rebuilds a diagram from its leaves up. `replace` may give a node's replacement outright, and
    /// must for a leaf; `join` makes that of any other from its variable and its new branches.
    fn rebuild(
        &mut self,
        id: Id,
        tag: Tag,
        replace: &impl Fn(Id, Node) -> Option<Id>,
        join: &impl Fn(&mut Self, Var, Id, Id) -> Work<Id>,
    ) -> Work<Id> {
        self.spend(1)?;
        let node = self[id];
        if let Some(replacement) = replace(id, node) {
            return Ok(replacement);
        }
        self.cached([id, id, tag.0], |this| {
            let clear = this.rebuild(node.clear, tag, replace, join)?;
            let set = this.rebuild(node.set, tag, replace, join)?;
            join(this, node.var, clear, set)
        })
    }

    /// Whether the first node reached that tests `end` or later is one that is `wanted`.
    pub(crate) fn leads_to(
        &mut self,
        root: Id,
        end: Var,
        wanted: impl Fn(Id, Node) -> bool,
    ) -> Work<Id> {
        let tag = self.new_tag();
        let replace = |id, node: Node| (node.var >= end).then(|| Id(wanted(id, node).into()));
        self.rebuild(root, tag, &replace, &|this, var, clear, set| Ok(this.node(var, clear, set)))
    }

    /// Whether `root` can hold, as a function of the `kept` variables alone, given the `known` bits.
    pub(super) fn project(&mut self, root: Id, kept: &[Var], known: &Partial) -> Work<Id> {
        let tag = self.new_tag();
        let replace = |id, node: Node| (node.var == Var::LEAF).then_some(id);
        self.rebuild(root, tag, &replace, &|this, var, clear, set| match known.get(var) {
            Some(bit) => Ok(if bit { set } else { clear }),
            None if kept.contains(&var) => Ok(this.node(var, clear, set)),
            None => this.or(clear, set),
        })
    }

    /// A new builder that holds only this function, with each result changed by `map`.
    pub(crate) fn keep_only(self, root: Id, map: impl Fn(Return) -> Return) -> (Self, Id) {
        let mut needed = vec![false; root.0 as usize + 1];
        needed[root.0 as usize] = true;
        for (at, node) in self.diagram.0[..needed.len()].iter().enumerate().rev() {
            if needed[at] && node.var != Var::LEAF {
                needed[node.clear.0 as usize] = true;
                needed[node.set.0 as usize] = true;
            }
        }
        let (mut kept, mut ids) = (Self::new(), Vec::with_capacity(needed.len()));
        for (node, needed) in self.diagram.0.iter().zip(needed) {
            ids.push(match node.result() {
                _ if !needed => VACANT,
                Some(result) => kept.leaf(map(result)),
                None => kept.node(node.var, ids[node.clear.0 as usize], ids[node.set.0 as usize]),
            });
        }
        (kept, ids[root.0 as usize])
    }

    /// The nodes up to `root`.
    pub(crate) fn into_diagram(mut self, root: Id) -> Diagram {
        self.diagram.0.truncate(root.0 as usize + 1);
        self.diagram.0.shrink_to_fit();
        self.diagram
    }
}
