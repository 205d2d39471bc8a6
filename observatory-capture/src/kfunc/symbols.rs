//! Names the function at an address, and its subsystem, from /proc/kallsyms.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use observatory_core::model::Text;

use super::rules::{Rules, Standing};
use crate::{arch::MAX_ENTRY_OFFSET, host::kallsyms::Kallsyms};

/// How many symbols away a neighbour may be, and still speak for a function's subsystem.
const NEIGHBOURHOOD: usize = 64;
const UNCLASSIFIED: &str = "other";
/// The list is long: a sandbox must not be able to keep us reading it.
const REREAD_PAUSE: Duration = Duration::from_secs(1);
const CACHE_SLOTS: usize = 0x1_0000;

/// A function, whatever the compiler split it into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId(u32);

impl FunctionId {
    /// Ids count up from 0, as functions are first seen.
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }

    /// Its entry in a table, which grows to have one.
    pub(crate) fn slot<T: Clone + Default>(self, table: &mut Vec<T>) -> &mut T {
        if self.index() >= table.len() {
            table.resize(self.index() + 1, T::default());
        }
        &mut table[self.index()]
    }
}

/// What is at an address.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub function: FunctionId,
    pub standing: Standing,
    is_entry: bool,
}

pub(crate) struct Symbols {
    table: Kallsyms,
    read_at: Option<Instant>,
    rules: Rules,
    /// Each address has one slot, which it shares with others.
    cache: Vec<(u64, Option<Place>)>,
    ids: HashMap<String, FunctionId>,
    /// By id: the name and the subsystem.
    functions: Vec<(Text, Text)>,
}

impl Symbols {
    /// Call it once our BPF programs are loaded, so that they are in the list.
    pub(crate) fn of_this_kernel() -> Result<Self> {
        Self::new(Kallsyms::read()?)
    }

    #[cfg(test)]
    pub(crate) fn parse(list: &str) -> Result<Self> {
        Self::new(Kallsyms::parse(list)?)
    }

    fn new(table: Kallsyms) -> Result<Self> {
        let (rules, cache) = (Rules::load()?, vec![(0, None); CACHE_SLOTS]);
        Ok(Self { table, read_at: None, rules, cache, ids: HashMap::new(), functions: Vec::new() })
    }

    /// The function that starts here. If none does, a module has been loaded since we last looked.
    pub(crate) fn entered(&mut self, address: u64) -> Option<Place> {
        match self.holding(address) {
            Some(place) if place.is_entry => Some(place),
            _ if self.read_at.is_some_and(|time| time.elapsed() < REREAD_PAUSE) => None,
            _ => {
                let table = Kallsyms::read();
                self.read_at = Some(Instant::now());
                self.table = table.ok()?;
                self.cache.fill((0, None));
                self.holding(address).filter(|place| place.is_entry)
            }
        }
    }

    /// The function that this address is in.
    pub(crate) fn holding(&mut self, address: u64) -> Option<Place> {
        let slot = ((address ^ address >> 16) & 0xffff) as usize;
        if self.cache[slot].0 != address {
            self.cache[slot] = (address, self.look_up(address));
        }
        self.cache[slot].1
    }

    /// The name and the subsystem.
    pub(crate) fn describe(&self, function: FunctionId) -> &(Text, Text) {
        &self.functions[function.index()]
    }

    /// The linker keeps each source folder's code together, so a function that no rule names
    /// belongs where its nearest named neighbours on both sides do.
    fn subsystem(&self, index: usize) -> Text {
        let by_name = |index| self.rules.subsystem(self.table.describe(index).0);
        let by_neighbours = || {
            let before = (0..index).rev().take(NEIGHBOURHOOD).find_map(by_name)?;
            let after = (index + 1..self.table.end()).take(NEIGHBOURHOOD).find_map(by_name)?;
            (before == after).then_some(before)
        };
        match self.table.describe(index) {
            (_, Some(module)) => module.into(),
            _ => by_name(index).or_else(by_neighbours).cloned().unwrap_or(UNCLASSIFIED.into()),
        }
    }

    fn look_up(&mut self, address: u64) -> Option<Place> {
        let (index, offset) = self.table.holding(address)?;
        let (name, module) = self.table.describe(index);
        let standing = match module {
            Some("bpf") if name.starts_with("bpf_prog_") => Standing::LeftOutWithCallees,
            _ => self.rules.standing(name),
        };
        let function = match self.ids.get(name) {
            Some(&known) => known,
            None => {
                let new = FunctionId(self.functions.len().try_into().ok()?);
                self.functions.push((name.into(), self.subsystem(index)));
                self.ids.insert(name.to_owned(), new);
                new
            }
        };
        Some(Place { function, standing, is_entry: offset <= MAX_ENTRY_OFFSET })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIST: &str = "\
ffffffff81000100 T vfs_read
ffffffff810001f0 t __pfx_helper
ffffffff81000200 t helper.isra.0
ffffffff81000300 T __vfs_write
ffffffff81000400 t at_a_border
ffffffff81000500 T tcp_sendmsg
ffffffff81000600 t helper.cold
ffffffff82000000 D some_data
ffffffffc0000000 t vfs_lookalike.part.0\t[kvm]
";

    #[test]
    fn folds_suffixes_and_finds_the_subsystem_by_module_name_or_neighbours() {
        let mut symbols = Symbols::parse(LIST).unwrap();
        for (address, expected) in [
            (0x8100_01f8, "vfs_read vfs"),
            (0x8100_0204, "helper vfs"),
            (0x8100_0300, "__vfs_write vfs"),
            (0x8100_0400, "at_a_border other"),
            (0x8100_0610, "helper vfs"),
            (0xc000_0000, "vfs_lookalike kvm"),
        ] {
            let place = symbols.holding(0xffff_ffff_0000_0000 + address).unwrap();
            let (name, subsystem) = symbols.describe(place.function);
            assert_eq!(format!("{name} {subsystem}"), expected);
        }
    }

    #[test]
    fn hidden_addresses_are_an_error() {
        let error = Kallsyms::parse("0000000000000000 T vfs_read\n").err().unwrap();
        assert!(error.to_string().contains("kptr_restrict"));
    }
}
