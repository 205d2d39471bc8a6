//! Reads what the loader needs from the running kernel's BTF. aya's parser keeps its types private.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

const UNREADABLE: &str = "cannot read this kernel's BTF; upgrade observatory";
const MAGIC: [u8; 2] = 0xeb9f_u16.to_le_bytes();
const INTEGER: u32 = 1;
const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const TYPEDEF: u32 = 8;
const FUNCTION: u32 = 12;
/// The kinds, and the starts of the names, of all that our programs attach to.
const ATTACH_POINTS: [(u32, &[u8]); 3] =
    [(TYPEDEF, b"btf_trace_"), (FUNCTION, b"security_"), (FUNCTION, b"bpf_iter_")];
/// Typedefs and qualifiers, which only point at another type.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];

/// The words that follow a type's first three: a fixed part, and a part for each of its items.
fn trailing_words(kind: u32) -> Option<(usize, usize)> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => (0, 0),
        1 | 14 | 17 => (1, 0),
        3 => (3, 0),
        6 | 13 => (0, 2),
        4 | 5 | 15 | 19 => (0, 3),
        _ => return None,
    })
}

pub(crate) struct Btf<'a> {
    words: &'a [[u8; 4]],
    strings: &'a [u8],
    /// Where each type starts in `words`. Ids count from 1.
    starts: Vec<usize>,
    structs: HashMap<&'a [u8], usize>,
}

impl<'a> Btf<'a> {
    pub(crate) fn parse(data: &'a [u8]) -> Result<Self> {
        Self::index(data).context(UNREADABLE)
    }

    fn index(data: &'a [u8]) -> Result<Self> {
        ensure!(data.starts_with(&MAGIC), "it is not BTF");
        let header =
            |index: usize| Some(u32::from_le_bytes(*data.as_chunks().0.get(index)?) as usize);
        // The header has grown over time, so its length is read, not assumed.
        let section = |index| data.get(header(1)? + header(index)?..)?.get(..header(index + 1)?);
        let (types, strings) = section(2).zip(section(4)).context("it is cut short")?;
        let mut btf = Self {
            words: types.as_chunks().0,
            strings,
            starts: Vec::new(),
            structs: HashMap::new(),
        };
        let mut start = 0;
        while start < btf.words.len() {
            let (kind, items) = btf.kind_and_items(start);
            let (fixed, each) =
                trailing_words(kind).with_context(|| format!("it has an unknown kind, {kind}"))?;
            btf.starts.push(start);
            if kind == STRUCT || kind == UNION {
                btf.structs.entry(btf.name(start)).or_insert(start);
            }
            start += 3 + fixed + each * items;
        }
        Ok(btf)
    }

    /// The byte offset of `struct.member.member`, or the size of a bare `struct`. A number in place of
    /// the last member is an index into an array of 64-bit words.
    pub(crate) fn offset(&self, path: &str) -> Option<u32> {
        let mut names = path.split('.').peekable();
        let mut start = *self.structs.get(names.next()?.as_bytes())?;
        if names.peek().is_none() {
            return Some(self.word(start + 2));
        }
        let mut bits = 0;
        for name in names {
            if let Ok(index) = name.parse::<u32>() {
                return Some(bits / 8 + index * 8);
            }
            let (offset, member) = self.member(start, name.as_bytes())?;
            (bits, start) = (bits + offset, member);
        }
        Some(bits / 8)
    }

    /// The names of a struct's or union's members.
    pub(crate) fn members(&self, name: &str) -> impl Iterator<Item = &'a str> {
        let start = self.structs.get(name.as_bytes()).copied();
        let names = start.map(|start| {
            (0..self.kind_and_items(start).1).map(move |index| self.name(start + 3 + 3 * index))
        });
        names.into_iter().flatten().filter_map(|name| str::from_utf8(name).ok())
    }

    /// The functions whose names start with `prefix`, and whether each returns an `int`.
    pub(crate) fn functions(&self, prefix: &str) -> impl Iterator<Item = (&'a str, bool)> {
        let functions =
            self.starts.iter().filter(|&&start| self.kind_and_items(start).0 == FUNCTION);
        functions.filter_map(move |&start| {
            let name = self
                .strings
                .get(self.word(start) as usize..)?
                .starts_with(prefix.as_bytes())
                .then(|| self.name(start))?;
            let result = self.resolve(self.word(self.resolve(self.word(start + 2))? + 2));
            let is_int = result.is_some_and(|result| {
                self.kind_and_items(result).0 == INTEGER && self.name(result) == b"int"
            });
            Some((str::from_utf8(name).ok()?, is_int))
        })
    }

    pub(crate) fn attach_points(&self) -> AttachPoints {
        let point = |(index, &start): (usize, &usize)| {
            let kind = self.kind_and_items(start).0;
            let is_it = |&(its_kind, prefix): &(u32, &[u8])| {
                kind == its_kind && self.name(start).starts_with(prefix)
            };
            ATTACH_POINTS.iter().any(is_it).then(|| (index, kind, self.name(start).into()))
        };
        AttachPoints { points: self.starts.iter().enumerate().filter_map(point).collect() }
    }

    /// A member's offset in bits and its type, also from inside unnamed structs and unions.
    fn member(&self, start: usize, name: &[u8]) -> Option<(u32, usize)> {
        let (STRUCT | UNION, members) = self.kind_and_items(start) else { return None };
        (0..members).map(|index| start + 3 + 3 * index).find_map(|member| {
            let (offset, inner) =
                (self.word(member + 2) & 0xff_ffff, self.resolve(self.word(member + 1))?);
            match self.name(member) {
                b"" => self.member(inner, name).map(|(deeper, found)| (offset + deeper, found)),
                own => (own == name).then_some((offset, inner)),
            }
        })
    }

    fn resolve(&self, id: u32) -> Option<usize> {
        let start = *self.starts.get((id as usize).checked_sub(1)?)?;
        if ALIASES.contains(&self.kind_and_items(start).0) {
            self.resolve(self.word(start + 2))
        } else {
            Some(start)
        }
    }

    fn word(&self, index: usize) -> u32 {
        self.words.get(index).map_or(0, |word| u32::from_le_bytes(*word))
    }

    fn kind_and_items(&self, start: usize) -> (u32, usize) {
        let info = self.word(start + 1);
        (info >> 24 & 0x7f, info as usize & 0xff_ffff)
    }

    /// The string that the word at `index` points to.
    fn name(&self, index: usize) -> &'a [u8] {
        let rest = self.strings.get(self.word(index) as usize..).unwrap_or_default();
        std::ffi::CStr::from_bytes_until_nul(rest).map_or(&[], |name| name.to_bytes())
    }
}

/// The types that our programs attach to.
///
/// aya takes an attach point's id only from BTF that it has parsed, and parsing all the kernel's
/// types takes a sixth of our start and of our memory.
pub(crate) struct AttachPoints {
    /// Each one's place among the kernel's types, its kind and its name, in the kernel's order.
    points: Vec<(usize, u32, Box<[u8]>)>,
}

impl AttachPoints {
    /// BTF in which they keep their ids, and every other type is a bare pointer.
    pub(crate) fn parse(&self) -> Result<aya::Btf> {
        const HEADER_BYTES: u32 = 24;
        const VERSION: u32 = 1;
        let (mut types, mut strings) = (Vec::new(), vec![0]);
        for (index, kind, name) in &self.points {
            types.resize(*index, [0, POINTER << 24, 0]);
            types.push([strings.len().try_into()?, kind << 24, 0]);
            strings.extend(name.iter().chain(&[0]));
        }
        let (types_bytes, strings_bytes) =
            (size_of_val(&types[..]).try_into()?, strings.len().try_into()?);
        let magic = u32::from(u16::from_le_bytes(MAGIC)) | VERSION << 16;
        let header = [magic, HEADER_BYTES, 0, types_bytes, types_bytes, strings_bytes];
        let words = header.into_iter().chain(types.into_iter().flatten());
        let bytes = Vec::from_iter(words.flat_map(u32::to_le_bytes).chain(strings));
        aya::Btf::parse(&bytes, aya::Endianness::default()).context(UNREADABLE)
    }
}

/// Gives freed heap back to the kernel. Loading takes megabytes, and glibc would keep
/// them for as long as any allocation above them is in use.
pub(crate) fn return_freed_memory() {
    // SAFETY: it takes no pointer, and touches only free memory.
    unsafe { libc::malloc_trim(0) };
}
