//! Names the function at an address, and its subsystem, from /proc/kallsyms.

use std::{
    collections::HashMap,
    fs,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use super::rules::{Rules, Standing};
use crate::text::Text;

const PATH: &str = "/proc/kallsyms";
/// The tracer's call is a function's first instruction, or follows a 4-byte `endbr64`.
const MAX_ENTRY_OFFSET: u64 = 4;
/// How many symbols away a neighbour may be, and still speak for a function's subsystem.
const NEIGHBOURHOOD: usize = 64;
const UNCLASSIFIED: &str = "other";
/// The list is long: a sandbox must not be able to keep us reading it.
const REREAD_PAUSE: Duration = Duration::from_secs(1);
const CACHE_SLOTS: usize = 0x1_0000;

/// A function, whatever the compiler split it into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(u32);

impl FunctionId {
    /// Ids count up from 0, as functions are first seen.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Its entry in a table, which grows to have one.
    pub fn slot<T: Clone + Default>(self, table: &mut Vec<T>) -> &mut T {
        if self.index() >= table.len() {
            table.resize(self.index() + 1, T::default());
        }
        &mut table[self.index()]
    }
}

/// What is at an address.
#[derive(Clone, Copy)]
pub struct Place {
    pub function: FunctionId,
    pub standing: Standing,
    is_entry: bool,
}

struct Symbol {
    address: u64,
    /// Of [`Table::text`]: the name, and then the module in brackets, if any.
    words: Range<usize>,
}

/// The symbols of code, by address.
struct Table {
    text: String,
    symbols: Vec<Symbol>,
}

impl Table {
    fn read() -> Result<Self> {
        Self::parse(&fs::read_to_string(PATH).with_context(|| format!("cannot read {PATH}"))?)
    }

    fn parse(list: &str) -> Result<Self> {
        let (mut text, mut symbols) = (String::new(), Vec::new());
        for line in list.lines() {
            // As in `ffffffffc0a01000 t kvm_vcpu_ioctl\t[kvm]`. `__pfx_` marks mere padding.
            if let Some(b't' | b'T' | b'w' | b'W') = line.as_bytes().get(17)
                && let Some((address, words)) = line.get(..16).zip(line.get(19..))
                && let Ok(address @ 1..) = u64::from_str_radix(address, 16)
                && !words.starts_with("__pfx_")
            {
                symbols.push(Symbol { address, words: text.len()..text.len() + words.len() });
                text.push_str(words);
            }
        }
        ensure!(
            !symbols.is_empty(),
            "{PATH} hides its addresses; that needs CAP_SYSLOG, and kernel.kptr_restrict below 2"
        );
        // Of several names for one address, the kernel's own traces also use the first.
        symbols.sort_by_key(|symbol| symbol.address);
        symbols.dedup_by_key(|symbol| symbol.address);
        Ok(Self { text, symbols })
    }

    /// The name without suffixes such as `.isra.0`, and the module.
    fn describe(&self, index: usize) -> (&str, Option<&str>) {
        let words = &self.text[self.symbols[index].words.clone()];
        let module = words.split_once("\t[").map(|(_, module)| module.trim_end_matches(']'));
        (words.split(['.', '\t']).next().unwrap_or(words), module)
    }

    /// The linker keeps each source folder's code together, so a function that no rule names
    /// belongs where its nearest named neighbours on both sides do.
    fn subsystem(&self, index: usize, rules: &Rules) -> Text {
        let by_name = |index| rules.subsystem(self.describe(index).0);
        let by_neighbours = || {
            let before = (0..index).rev().take(NEIGHBOURHOOD).find_map(by_name)?;
            let after = (index + 1..self.symbols.len()).take(NEIGHBOURHOOD).find_map(by_name)?;
            (before == after).then_some(before)
        };
        match self.describe(index) {
            (_, Some(module)) => module.into(),
            _ => by_name(index).or_else(by_neighbours).cloned().unwrap_or(UNCLASSIFIED.into()),
        }
    }
}

pub struct Symbols {
    table: Table,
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
    pub fn of_this_kernel() -> Result<Self> {
        Self::new(Table::read()?)
    }

    #[cfg(test)]
    pub fn parse(list: &str) -> Result<Self> {
        Self::new(Table::parse(list)?)
    }

    fn new(table: Table) -> Result<Self> {
        let (rules, cache) = (Rules::load()?, vec![(0, None); CACHE_SLOTS]);
        Ok(Self { table, read_at: None, rules, cache, ids: HashMap::new(), functions: Vec::new() })
    }

    /// The function that starts here. If none does, a module has been loaded since we last looked.
    pub fn entered(&mut self, address: u64) -> Option<Place> {
        match self.holding(address) {
            Some(place) if place.is_entry => Some(place),
            _ if self.read_at.is_some_and(|time| time.elapsed() < REREAD_PAUSE) => None,
            _ => {
                let table = Table::read();
                self.read_at = Some(Instant::now());
                self.table = table.ok()?;
                self.cache.fill((0, None));
                self.holding(address).filter(|place| place.is_entry)
            }
        }
    }

    /// The function that this address is in.
    pub fn holding(&mut self, address: u64) -> Option<Place> {
        let slot = ((address ^ address >> 16) & 0xffff) as usize;
        if self.cache[slot].0 != address {
            self.cache[slot] = (address, self.look_up(address));
        }
        self.cache[slot].1
    }

    /// The name and the subsystem.
    pub fn describe(&self, function: FunctionId) -> &(Text, Text) {
        &self.functions[function.index()]
    }

    fn look_up(&mut self, address: u64) -> Option<Place> {
        let symbols = &self.table.symbols;
        let index = symbols.partition_point(|symbol| symbol.address <= address).checked_sub(1)?;
        let (name, module) = self.table.describe(index);
        let standing = match module {
            Some("bpf") if name.starts_with("bpf_prog_") => Standing::LeftOutWithCallees,
            _ => self.rules.standing(name),
        };
        let function = match self.ids.get(name) {
            Some(&known) => known,
            None => {
                let new = FunctionId(self.functions.len().try_into().ok()?);
                self.functions.push((name.into(), self.table.subsystem(index, &self.rules)));
                self.ids.insert(name.to_owned(), new);
                new
            }
        };
        let is_entry = address - symbols[index].address <= MAX_ENTRY_OFFSET;
        Some(Place { function, standing, is_entry })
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
        let error = Table::parse("0000000000000000 T vfs_read\n").err().unwrap();
        assert!(error.to_string().contains("kptr_restrict"));
    }
}
