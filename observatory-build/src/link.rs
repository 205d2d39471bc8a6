//! Links retargeted IR into a BPF object, and refuses one that could only fail at load time.

use std::{fs, io, mem::offset_of, path::Path};

use anyhow::{Result, anyhow, ensure};
use bpf_linker::{Cpu, Linker, LinkerInput, LinkerOptions, OptLevel, OutputType};
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, elf::SectionHeader64, read::elf::ElfFile64,
};
use tracing_subscriber::filter::LevelFilter;

use crate::retarget::{Module, NEEDS_ORDERING};

pub fn link(module: &Module, object: &Path) -> Result<()> {
    Ok(fs::write(object, to_object(module)?)?)
}

pub fn to_object(module: &Module) -> Result<Vec<u8>> {
    // LLVM's diagnostics, such as a stack that is too large, arrive through `tracing`.
    let _ = tracing_subscriber::fmt()
        .with_max_level(LevelFilter::ERROR)
        .with_writer(io::stderr)
        .try_init();
    let linker = Linker::new(LinkerOptions {
        target: Some(c"bpfel".into()),
        cpu: Cpu::V3,
        cpu_features: c"".into(),
        optimize: OptLevel::Default,
        unroll_loops: false,
        ignore_inline_never: false,
        llvm_args: Vec::new(),
        disable_expand_memcpy_in_order: false,
        disable_memory_builtins: false,
        btf: true,
        allow_bpf_trap: false,
    });
    let input = LinkerInput::new_from_buffer("programs", module.ir.as_bytes());
    let exports = module.exports.iter().map(String::as_str);
    let object = linker
        .link_to_buffer([input], OutputType::Object, exports)
        .map_err(|error| anyhow!("cannot link the kernel programs: {error}"))?;
    ensure!(!linker.has_errors(), "LLVM rejected the kernel programs");
    check_symbols(&object)?;
    without_dwarf(&object)
}

/// Empties the sections of DWARF, from which the BTF was made. aya would read all their relocations at
/// each start.
fn without_dwarf(object: &[u8]) -> Result<Vec<u8>> {
    let (elf, mut bytes): (ElfFile64, _) = (ElfFile64::parse(object)?, object.to_vec());
    let table = usize::try_from(elf.elf_header().e_shoff.get(elf.endian()))?;
    for section in elf.sections().filter(|it| it.name().is_ok_and(|name| name.contains(".debug_")))
    {
        let header = table + section.index().0 * size_of::<SectionHeader64<Endianness>>();
        bytes[header + offset_of!(SectionHeader64<Endianness>, sh_size)..][..8].fill(0);
    }
    Ok(bytes)
}

fn check_symbols(elf: &[u8]) -> Result<()> {
    for symbol in object::File::parse(elf)?.symbols() {
        let name = symbol.name()?;
        ensure!(
            name != NEEDS_ORDERING,
            "a kernel program has a fence, or an ordered load or store, which BPF lacks; use `Relaxed`, \
             or common's `Ordered`"
        );
        ensure!(!symbol.is_undefined(), "a kernel program calls `{name}`, which is undefined");
        let panics = name.contains("4core") && (name.contains("panic") || name.contains("fail"));
        ensure!(!panics, "a kernel program can panic, through `{name}`");
    }
    Ok(())
}
