//! The embedded kernel programs, without the code that a run has no use for.
//!
//! The verifier drops what [`Config`] switches off, but only after it has analysed all of it, in every
//! program that could call it. That would be a third of our start.

use anyhow::{Context, Result};
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol,
    elf::{Rel64, SHT_REL},
    read::elf::{ElfFile64, SectionHeader},
};
use observatory_common::kernel::Config;

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/programs.o"));

/// Each setting, with the exported functions that the programs call only if it is on.
fn optional_functions(config: &Config) -> [(u8, &'static [&'static str]); 7] {
    [
        (config.traceable, &["send_event"]),
        (config.attaches, &["adopt_current", "follow_if_confined"]),
        (config.joins_commands, &["place_command", "follow_if_named_as_runtime"]),
        (config.names_callers, &["note_claimant"]),
        (config.tasks_in_hash_map, &["forget"]),
        (config.without_syscalls, &["notice_checked_call", "notice_unseen_kill"]),
        (config.verbose, &["log_exec"]),
    ]
}

/// The object, with each call of an unused function led to an empty one. It is in words, since aya
/// needs it aligned.
pub(super) fn fitted_to(config: &Config) -> Result<Vec<u64>> {
    let elf: ElfFile64 = ElfFile64::parse(OBJECT)?;
    let (endian, symbol) = (elf.endian(), |name: &str| {
        let symbol = elf
            .symbol_by_name(name)
            .with_context(|| format!("there is no kernel function {name}"))?;
        anyhow::Ok(u32::try_from(symbol.index().0)?)
    });
    let unused = optional_functions(config).into_iter().filter(|&(setting, _)| setting == 0);
    let unused: Vec<u32> =
        unused.flat_map(|(_, names)| names).map(|name| symbol(name)).collect::<Result<_>>()?;
    let (empty, mut words) = (symbol("left_out")?, vec![0; OBJECT.len().div_ceil(8)]);
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
    bytes[..OBJECT.len()].copy_from_slice(OBJECT);
    for section in elf.sections().filter(|it| it.elf_section_header().sh_type(endian) == SHT_REL) {
        // The debug information goes on describing the functions themselves.
        if [".rel.BTF", ".rel.eh_frame"]
            .iter()
            .any(|it| section.name().is_ok_and(|name| name.starts_with(it)))
        {
            continue;
        }
        let (start, length) = section.file_range().unwrap_or_default();
        let table = &mut bytes[usize::try_from(start)?..usize::try_from(start + length)?];
        let relocations: &mut [Rel64<Endianness>] =
            object::pod::slice_from_all_bytes_mut(table).ok().context("a relocation is cut")?;
        for relocation in relocations.iter_mut().filter(|it| unused.contains(&it.r_sym(endian))) {
            relocation.set_r_info(endian, empty, relocation.r_type(endian));
        }
    }
    Ok(words)
}
