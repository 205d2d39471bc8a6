//! What a stack of filters does with every syscall on every ABI.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use super::{
    diagram::{Diagram, Id, Partial, Slot},
    execute::{Execution, execute},
    rule::SyscallRule,
    verdict::{Access, Verdict, Verdicts},
    weakness::Weakness,
};
use crate::model::{Abi, Arch, FilterStack, Text, names};

/// The bits of a call's number that are below any ABI's marker.
const NUMBER_BITS: u32 = 30;
/// Numbers below 2 to this power are looked at one by one, and higher ones in blocks.
const SMALL_NUMBER_BITS: u32 = 10;
/// The work that may go into putting one ABI's conditions into words.
const STEPS_TO_DESCRIBE: u32 = 500_000;
/// The most ceilings that are remembered.
const KEPT: usize = 256;

/// All that a filter is given.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// The convention in which it is made.
    pub abi: Abi,
    /// Without its ABI's marker bit.
    pub number: u32,
    /// The registers that hold its arguments.
    pub args: [u64; 6],
    /// The address of the instruction after the call.
    pub address: u64,
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Table {
    calls: BTreeMap<Text, SyscallRule>,
    /// All the numbers that are not in `calls`.
    others: Verdicts,
}

/// All that a stack of seccomp filters lets through.
#[derive(Debug)]
pub struct Ceiling {
    arch: Arch,
    diagram: Diagram,
    root: Id,
    tables: BTreeMap<Abi, Table>,
    /// Searched for when they are first asked for.
    pub(super) weaknesses: OnceLock<Vec<Weakness>>,
    filters: usize,
    malformed: Vec<String>,
}

/// The calls with this number on this ABI, but for the lowest `free` bits of the number.
fn numbered(abi: Abi, number: u32, free: u32) -> Partial {
    let (audit, number) = (u64::from(abi.audit_number()), u64::from(abi.facts().marker | number));
    Partial::default().with(Slot::SYSCALL, u64::MAX << free, audit << 32 | number)
}

impl Ceiling {
    /// As [`analyse`](Self::analyse), but remembered, so that it is cheap to ask again.
    pub fn of(stack: &FilterStack, arch: Arch) -> Arc<Self> {
        static KNOWN: Mutex<BTreeMap<FilterStack, Arc<Ceiling>>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(ceiling) = known.get(stack).filter(|it| it.arch == arch) {
            return ceiling.clone();
        }
        if known.len() == KEPT {
            known.pop_last();
        }
        let ceiling = Arc::new(Self::analyse(stack, arch));
        known.insert(stack.clone(), ceiling.clone());
        ceiling
    }

    /// Works out what the filters do on a host of this architecture.
    pub fn analyse(stack: &FilterStack, arch: Arch) -> Self {
        let Execution { mut builder, root, malformed } = execute(stack);
        let summaries = builder.summaries();
        let mut tables = BTreeMap::new();
        for &abi in arch.abis() {
            builder.grant(STEPS_TO_DESCRIBE);
            let block = |bit: u32| builder.follow(root, &numbered(abi, 1 << bit, bit));
            let mut others = (SMALL_NUMBER_BITS..NUMBER_BITS)
                .map(|bit| summaries[block(bit).0 as usize])
                .fold(Verdicts::default(), Verdicts::union);
            let open_by_default = others.some_allowed;
            let named: BTreeMap<u32, &str> = abi.syscalls().collect();
            let mut calls = BTreeMap::new();
            for number in 0..1 << SMALL_NUMBER_BITS {
                let call = builder.follow(root, &numbered(abi, number, 0));
                let verdicts = summaries[call.0 as usize];
                // A number with no name stands out only where a filter opens it on purpose.
                let stands_out = !open_by_default && verdicts.some_allowed;
                if named.contains_key(&number) || stands_out {
                    let name = abi.syscall(number);
                    let rule = SyscallRule::new(&mut builder, (abi, &name), call, verdicts);
                    calls.insert(name, rule);
                } else {
                    others = others.union(verdicts);
                }
            }
            tables.insert(abi, Table { calls, others });
        }
        let (diagram, filters) = (builder.into_diagram(root), stack.0.len());
        Self { arch, diagram, root, tables, weaknesses: OnceLock::new(), filters, malformed }
    }

    /// The architecture for whose ABIs it has answers.
    pub fn arch(&self) -> Arch {
        self.arch
    }

    /// Every named syscall of an ABI, and each `syscall_N` that the filters single out to allow.
    pub fn calls(&self, abi: Abi) -> &BTreeMap<Text, SyscallRule> {
        &self.tables[&abi].calls
    }

    /// What becomes of all the numbers that are not among [`calls`](Self::calls).
    pub(crate) fn other_numbers(&self, abi: Abi) -> Verdicts {
        self.tables[&abi].others
    }

    /// The syscalls of an ABI that have this access.
    pub fn names(&self, abi: Abi, access: Access) -> impl Iterator<Item = &Text> {
        self.calls(abi).iter().filter(move |(_, rule)| rule.access == access).map(|(name, _)| name)
    }

    /// The calls that are not certainly refused.
    pub fn open(&self, abi: Abi) -> impl Iterator<Item = &Text> {
        let calls = self.calls(abi).iter();
        calls.filter(|(_, rule)| rule.access != Access::Refused).map(|(name, _)| name)
    }

    /// A name that this ABI does not have is refused: there is no way to call it.
    pub fn access(&self, abi: Abi, name: &str) -> Access {
        match self.calls(abi).get(name) {
            Some(rule) => rule.access,
            None => abi.syscall_number(name).map_or(Access::Refused, |number| {
                self.diagram.verdicts(self.root, &numbered(abi, number, 0)).access()
            }),
        }
    }

    /// Whether some call with this name and detail is allowed; `None` if that is undecided.
    ///
    /// No detail stands for any, and a detail may be just its first part, as `AF_PACKET`.
    pub fn admits(&self, abi: Abi, name: &str, detail: Option<&str>) -> Option<bool> {
        match self.access(abi, name) {
            Access::Allowed => return Some(true),
            Access::Refused => return Some(false),
            Access::Conditional | Access::Undecided => {}
        }
        let mut call = numbered(abi, abi.syscall_number(name)?, 0);
        if let Some((text, detail)) = detail.zip(names::detail::testable(abi, name)) {
            let first_part = || detail.fields[0].known(0).find(|(_, known)| *known == text);
            let values = detail.values(Some(text)).or_else(|| Some(vec![first_part()?.0]))?;
            for (field, value) in detail.fields.iter().zip(values) {
                call = call.with(Slot::argument(field.arg), field.mask, value);
            }
        }
        let verdicts = self.diagram.verdicts(self.root, &call);
        (verdicts.some_allowed || !verdicts.some_undecided).then_some(verdicts.some_allowed)
    }

    /// What the filters do with one call.
    pub fn verdict(&self, call: &Call) -> Verdict {
        let start = numbered(call.abi, call.number, 0).with(Slot::ADDRESS, u64::MAX, call.address);
        let bits = (0..)
            .zip(call.args)
            .fold(start, |bits, (index, value)| bits.with(Slot::argument(index), u64::MAX, value));
        let leaf = self.diagram[self.diagram.follow(self.root, &bits)];
        leaf.result().expect("a whole call leads to a leaf").verdict()
    }

    /// How many filters are stacked.
    pub fn filters(&self) -> usize {
        self.filters
    }

    /// Why some of the filters are not ones that a kernel would take. They count as undecided.
    pub fn malformed(&self) -> &[String] {
        &self.malformed
    }

    /// Whether the filters take a call of this ABI for the native call of the same number.
    pub(super) fn ignores_architecture(&self, abi: Abi) -> bool {
        let [native, other] = [self.arch.native_abi(), abi]
            .map(|abi| self.diagram.follow(self.root, &numbered(abi, 0, 32)));
        native == other
    }

    /// Equal for stacks that do the same, however they are written. runc writes one profile in
    /// several ways, since it tests the architectures in a random order.
    pub(super) fn meaning(&self) -> impl Ord + use<> {
        (self.filters, self.malformed.clone(), self.diagram.canonical(self.root))
    }

    /// Whether both allow the same, whatever pids and descriptors they name.
    pub(super) fn has_outline_of(&self, other: &Self) -> bool {
        fn outline((name, rule): (&Text, &SyscallRule)) -> impl PartialEq + use<> {
            (name.clone(), rule.verdicts, rule.terms().clone())
        }
        std::ptr::eq(self, other)
            || self.arch == other.arch
                && self.arch.abis().iter().all(|&abi| {
                    self.other_numbers(abi) == other.other_numbers(abi)
                        && self
                            .calls(abi)
                            .iter()
                            .map(outline)
                            .eq(other.calls(abi).iter().map(outline))
                })
    }
}
