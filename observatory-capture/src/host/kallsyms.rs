//! Names the kernel's code addresses, from /proc/kallsyms.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    ops::Range,
};

use anyhow::{Context, Result, ensure};
use observatory_core::model::Text;

const PATH: &str = "/proc/kallsyms";

/// The lines of the list. There are none if it cannot be read.
pub(crate) fn lines() -> impl Iterator<Item = String> {
    File::open(PATH).into_iter().flat_map(|list| BufReader::new(list).lines().map_while(Result::ok))
}

/// The name of the symbol on a line of the list.
pub(crate) fn name_on(line: &str) -> &str {
    line.split([' ', '\t']).nth(2).unwrap_or_default()
}

struct Symbol {
    address: u64,
    /// A range of [`Kallsyms::text`]: the name, and then the module in brackets, if any.
    words: Range<usize>,
}

/// The symbols of code, by address.
pub(crate) struct Kallsyms {
    text: String,
    symbols: Vec<Symbol>,
}

impl Kallsyms {
    pub(crate) fn read() -> Result<Self> {
        Self::parse(&fs::read_to_string(PATH).with_context(|| format!("cannot read {PATH}"))?)
    }

    pub(crate) fn parse(list: &str) -> Result<Self> {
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
    pub(crate) fn describe(&self, index: usize) -> (&str, Option<&str>) {
        let words = &self.text[self.symbols[index].words.clone()];
        let module = words.split_once("\t[").map(|(_, module)| module.trim_end_matches(']'));
        (words.split(['.', '\t']).next().unwrap_or(words), module)
    }

    /// The index of the symbol that an address is in, and how far into it.
    pub(crate) fn holding(&self, address: u64) -> Option<(usize, u64)> {
        let index =
            self.symbols.partition_point(|symbol| symbol.address <= address).checked_sub(1)?;
        Some((index, address - self.symbols[index].address))
    }

    /// One more than the last index.
    pub(crate) fn end(&self) -> usize {
        self.symbols.len()
    }

    /// A line of a stack, as `kvm_vcpu_ioctl+0x2a [kvm]`.
    pub(crate) fn frame(&self, address: u64) -> Text {
        match self.holding(address).map(|(index, offset)| (self.describe(index), offset)) {
            Some(((name, None), offset)) => format!("{name}+{offset:#x}"),
            Some(((name, Some(module)), offset)) => format!("{name}+{offset:#x} [{module}]"),
            None => format!("{address:#x}"),
        }
        .into()
    }
}
