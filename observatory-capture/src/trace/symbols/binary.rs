//! What is needed of an ELF file to unwind through its code, and to name its functions.

use std::{fs::File, io::Read, ops::Range, sync::Arc};

use framehop::{ExplicitModuleSectionInfo, Module};
use object::{
    Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind,
    read::elf::ElfFile64,
};

use super::{go, mapping::Mapping};
use crate::arch::page_bytes;

/// A larger file is not read, and its frames are shown as offsets.
const MAX_FILE_BYTES: u64 = 256 << 20;
const MAX_FUNCTIONS: usize = 1 << 20;
const MAX_NAME_BYTES: usize = 256;
/// The dynamic loader starts with this much code at most that has neither a name nor unwind tables.
const ENTRY_CODE_BYTES: u64 = 64;

struct Function {
    addresses: Range<u64>,
    name: Box<[u8]>,
}

/// A section's addresses and bytes.
type Section = (Range<u64>, Arc<[u8]>);

pub(crate) struct Binary {
    /// By address.
    functions: Vec<Function>,
    /// For each segment: its bytes in the file, and its address.
    segments: Vec<(Range<u64>, u64)>,
    entry: u64,
    unwind_tables: Option<Section>,
    unwind_index: Option<Section>,
    /// The size of the file, which is roughly the most that is kept of it.
    pub bytes: u64,
}

impl Binary {
    /// `None` if the file is too large, or no 64-bit ELF file.
    pub(crate) fn read(file: File) -> Option<Self> {
        let bytes = file.metadata().ok().map(|it| it.len()).filter(|&it| it <= MAX_FILE_BYTES)?;
        // Read and not mapped, since the sandbox could cut the file short under us.
        let mut data = Vec::new();
        file.take(bytes).read_to_end(&mut data).ok()?;
        let elf = ElfFile64::<Endianness>::parse(&*data).ok()?;
        let section = |name| {
            let section = elf.section_by_name(name)?;
            Some((
                section.address()..section.address().checked_add(section.size())?,
                section.data().ok()?.into(),
            ))
        };
        let segment = |segment: object::read::elf::ElfSegment64| {
            let (start, length) = segment.file_range();
            Some((start..start.checked_add(length)?, segment.address()))
        };
        Some(Self {
            functions: functions(&elf),
            segments: elf.segments().filter_map(segment).collect(),
            entry: elf.entry(),
            unwind_tables: section(".eh_frame"),
            unwind_index: section(".eh_frame_hdr"),
            bytes,
        })
    }

    /// What must be added to an address in the file to get one in this mapping.
    pub(crate) fn bias(&self, mapping: &Mapping) -> Option<u64> {
        // Two segments can share a page, and the mapping of the code starts with the later.
        let starts_before = |(bytes, _): &&(Range<u64>, u64)| {
            bytes.start & !u64::from(page_bytes() - 1) <= mapping.offset
        };
        let (bytes, address) =
            self.segments.iter().filter(starts_before).max_by_key(|(bytes, _)| bytes.start)?;
        let start_in_file = address.wrapping_add(mapping.offset).wrapping_sub(bytes.start);
        Some(mapping.addresses.start.wrapping_sub(start_in_file))
    }

    pub(crate) fn module(&self, mapping: &Mapping, bias: u64) -> Module<Arc<[u8]>> {
        let (eh_frame_svma, eh_frame) = self.unwind_tables.clone().unzip();
        let (eh_frame_hdr_svma, eh_frame_hdr) = self.unwind_index.clone().unzip();
        let sections = ExplicitModuleSectionInfo {
            eh_frame_svma,
            eh_frame,
            eh_frame_hdr_svma,
            eh_frame_hdr,
            ..Default::default()
        };
        Module::new(mapping.file_name().to_owned(), mapping.addresses.clone(), bias, sections)
    }

    /// Whether this address of the file is in the code that a process starts with, which has no caller.
    pub(crate) fn is_entry(&self, address: u64) -> bool {
        let offset = address.wrapping_sub(self.entry);
        offset < ENTRY_CODE_BYTES && self.function(address).is_none_or(|(_, into)| into == offset)
    }

    /// The function at this address of the file, and how far into it that is.
    pub(crate) fn function(&self, address: u64) -> Option<(String, u64)> {
        let before = self.functions.partition_point(|it| it.addresses.start <= address);
        let function =
            self.functions[..before].last().filter(|it| it.addresses.contains(&address))?;
        let name = rustc_demangle::demangle(str::from_utf8(&function.name).ok()?);
        Some((format!("{name:#}"), address - function.addresses.start))
    }
}

fn functions(elf: &ElfFile64) -> Vec<Function> {
    let symbols = elf
        .symbols()
        .chain(elf.dynamic_symbols())
        .filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
    let symbols = symbols.filter_map(|it| {
        Some((it.address()..it.address().checked_add(it.size())?, it.name_bytes().ok()?))
    });
    // A Go program keeps this table even when it is stripped.
    let table = [".gopclntab", ".data.rel.ro.gopclntab"]
        .into_iter()
        .find_map(|name| elf.section_by_name(name)?.data().ok());
    let text = elf.section_by_name(".text").map_or(0, |text| text.address());
    let of_go = table.and_then(|table| go::functions(table, text)).into_iter().flatten();
    let function = |(addresses, name): (Range<u64>, &[u8])| {
        let name = name[..name.len().min(MAX_NAME_BYTES)]
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default();
        Function { addresses, name: name.into() }
    };
    let mut functions: Vec<_> = symbols.chain(of_go).take(MAX_FUNCTIONS).map(function).collect();
    // Of several names for one function, the shortest is mostly the public one.
    functions.sort_by_key(|it| (it.addresses.start, it.name.len()));
    functions.dedup_by_key(|it| it.addresses.start);
    functions
}
