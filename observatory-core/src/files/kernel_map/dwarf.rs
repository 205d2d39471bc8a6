//! Reads the source files and the functions of one ELF file from its DWARF.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
    io::{self, Read},
    path::Path,
};

use gimli::{AttributeValue, Dwarf, EndianSlice, LittleEndian, SectionId, Unit, UnitOffset};
use object::{
    CompressionFormat, Object, ObjectKind, ObjectSection, ObjectSymbol, ReadCache, RelocationKind,
    RelocationTarget,
};

use super::error::invalid;
use crate::model::Text;

const MAX_SECTION_BYTES: u64 = 4 << 30;
/// The sections that are read. The others, of ranges and locations, are as large again.
const SECTIONS: [SectionId; 7] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

type Slice<'a> = EndianSlice<'a, LittleEndian>;
type Elf<'a> = object::File<'a, &'a ReadCache<File>>;

/// Numbers each path, as the compiler wrote it.
#[derive(Default)]
pub(super) struct Paths(pub HashMap<String, usize>);

impl Paths {
    /// Joins the parts, and resolves `.` and `..`.
    fn number(&mut self, parts: &[&str]) -> usize {
        let start = parts.iter().rposition(|part| part.starts_with('/'));
        let mut path = Vec::new();
        for name in parts[start.unwrap_or(0)..].iter().flat_map(|part| part.split('/')) {
            match name {
                "" | "." => {}
                ".." if path.last().is_some_and(|last| *last != "..") => drop(path.pop()),
                _ => path.push(name),
            }
        }
        let next = self.0.len();
        *self
            .0
            .entry(if start.is_some() { "/" } else { "" }.to_owned() + &path.join("/"))
            .or_insert(next)
    }
}

#[derive(Default)]
pub(super) struct Contents {
    pub build_id: Option<Text>,
    /// The files that were given to the compiler.
    pub units: BTreeSet<usize>,
    /// Those, and the files that they include.
    pub files: BTreeSet<usize>,
    pub functions: Vec<Function>,
}

pub(super) struct Function {
    pub name: String,
    pub file: usize,
    pub inlined: BTreeSet<usize>,
}

pub(super) fn read(path: &Path, paths: &mut Paths) -> io::Result<Contents> {
    let cache = ReadCache::new(File::open(path)?);
    let elf =
        Elf::parse(&cache).map_err(|error| invalid(format!("it is not an ELF file: {error}")))?;
    if !elf.is_little_endian() {
        return Err(invalid("it is for a big-endian machine"));
    }
    let mut sections = HashMap::new();
    for id in SECTIONS {
        let cannot_read = |error| invalid(format!("cannot read its {}: {error}", id.name()));
        sections.insert(id, section(&elf, id).map_err(cannot_read)?);
    }
    let dwarf = Dwarf::load(|id| {
        io::Result::Ok(EndianSlice::new(sections.get(&id).map_or(&[][..], |it| it), LittleEndian))
    })?;
    let build_id = elf.build_id().ok().flatten().map(|id| const_hex::encode(id).into());
    let mut contents = Contents { build_id, ..Contents::default() };
    let mut units = dwarf.units();
    let mut read_all = || -> gimli::Result<()> {
        while let Some(header) = units.next()? {
            read_unit(&dwarf, &dwarf.unit(header)?, paths, &mut contents)?;
        }
        Ok(())
    };
    read_all().map_err(|error| invalid(format!("its debug information is damaged: {error}")))?;
    if contents.units.is_empty() {
        Err(invalid("it has no debug information"))
    } else {
        Ok(contents)
    }
}

fn section<'a>(elf: &Elf<'a>, id: SectionId) -> io::Result<std::borrow::Cow<'a, [u8]>> {
    let Some(section) = elf.section_by_name(id.name()) else { return Ok(Vec::new().into()) };
    let stored = section.compressed_data().map_err(invalid)?;
    if stored.uncompressed_size > MAX_SECTION_BYTES {
        return Err(invalid("it is larger than the limit of 4 GiB"));
    }
    let unpack = |reader: &mut dyn Read| {
        let mut bytes = Vec::new();
        reader.take(stored.uncompressed_size).read_to_end(&mut bytes).map(|_| bytes)
    };
    let mut bytes: std::borrow::Cow<[u8]> = match stored.format {
        CompressionFormat::None => stored.data.into(),
        CompressionFormat::Zlib => unpack(&mut flate2::read::ZlibDecoder::new(stored.data))?.into(),
        CompressionFormat::Zstandard => unpack(&mut zstd::Decoder::new(stored.data)?)?.into(),
        _ => return Err(invalid("its compression is not known")),
    };
    // A module is not linked yet. The image keeps its relocations too, but they are applied already.
    for (offset, relocation) in
        section.relocations().filter(|_| elf.kind() == ObjectKind::Relocatable)
    {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        if relocation.kind() == RelocationKind::Absolute {
            let value = elf
                .symbol_by_index(symbol)
                .map_err(invalid)?
                .address()
                .wrapping_add_signed(relocation.addend());
            let width = usize::from(relocation.size() / 8).min(8);
            let place = bytes
                .to_mut()
                .get_mut(usize::try_from(offset).map_err(invalid)?..)
                .and_then(|it| it.get_mut(..width));
            place
                .ok_or_else(|| invalid("a relocation lies outside it"))?
                .copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }
    Ok(bytes)
}

/// What an entry says of a function, by itself.
#[derive(Clone, Copy, Default)]
struct Declared<'a> {
    name: Option<Slice<'a>>,
    file: Option<u64>,
    /// The entry that says the rest.
    origin: Option<UnitOffset>,
}

fn read_unit<'a>(
    dwarf: &Dwarf<Slice<'a>>,
    unit: &Unit<Slice<'a>>,
    paths: &mut Paths,
    contents: &mut Contents,
) -> gimli::Result<()> {
    let text = |slice: Option<Slice>| {
        slice.map(|it| String::from_utf8_lossy(it.slice()).into_owned()).unwrap_or_default()
    };
    let folder = text(unit.comp_dir);
    let own = paths.number(&[&folder, &text(unit.name)]);
    contents.units.insert(own);
    contents.files.insert(own);
    let mut files = HashMap::new();
    if let Some(program) = &unit.line_program {
        let header = program.header();
        for (index, file) in (u64::from(header.version() < 5)..).zip(header.file_names()) {
            // Folder 0 is the unit's own.
            let below = file.directory(header).filter(|_| file.directory_index() != 0);
            let below = text(below.map(|it| dwarf.attr_string(unit, it)).transpose()?);
            let name = text(Some(dwarf.attr_string(unit, file.path_name())?));
            files.insert(index, paths.number(&[&folder, &below, &name]));
        }
        contents.files.extend(files.values());
    }

    let mut declared = HashMap::new();
    // The functions that have code, each with the entries of what is inlined in it.
    let mut compiled: Vec<(UnitOffset, Vec<UnitOffset>)> = Vec::new();
    let (mut entries, mut inside) = (unit.entries_raw(None)?, None);
    while !entries.is_empty() {
        let (offset, depth) = (entries.next_offset(), entries.next_depth());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        inside = inside.filter(|&function_depth| depth > function_depth);
        let is_function = abbreviation.tag() == gimli::DW_TAG_subprogram;
        if !is_function && abbreviation.tag() != gimli::DW_TAG_inlined_subroutine {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        }
        let (mut entry, mut has_code) = (Declared::default(), false);
        for &specification in abbreviation.attributes() {
            let attribute = entries.read_attribute(specification)?;
            match (attribute.name(), attribute.value()) {
                (gimli::DW_AT_name, name) => entry.name = dwarf.attr_string(unit, name).ok(),
                (gimli::DW_AT_decl_file, AttributeValue::FileIndex(index)) => {
                    entry.file = Some(index)
                }
                (
                    gimli::DW_AT_abstract_origin | gimli::DW_AT_specification,
                    AttributeValue::UnitRef(at),
                ) => {
                    entry.origin = Some(at);
                }
                (gimli::DW_AT_low_pc | gimli::DW_AT_ranges, _) => has_code = true,
                _ => {}
            }
        }
        if is_function {
            declared.insert(offset, entry);
            if has_code {
                compiled.push((offset, Vec::new()));
                inside = Some(depth);
            }
        } else if let Some((_, inlined)) = compiled.last_mut().filter(|_| inside.is_some()) {
            inlined.extend(entry.origin);
        }
    }

    let chain = |start| {
        std::iter::successors(declared.get(&start), |entry| declared.get(&entry.origin?)).take(8)
    };
    let file_of = |entry| files.get(&chain(entry).find_map(|it: &Declared| it.file)?).copied();
    for (entry, inlined) in compiled {
        if let Some(name) = chain(entry).find_map(|it| it.name) {
            let (file, inlined) =
                (file_of(entry).unwrap_or(own), inlined.into_iter().filter_map(file_of).collect());
            contents.functions.push(Function { name: text(Some(name)), file, inlined });
        }
    }
    Ok(())
}
