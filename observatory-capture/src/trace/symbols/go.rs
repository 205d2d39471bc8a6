//! The table of functions that the Go runtime keeps for its own stack traces, from Go 1.18 on.

use std::ops::Range;

const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// Where the header has each of these 64-bit words.
const COUNT: usize = 8;
const TEXT_START: usize = 24;
const NAMES: usize = 32;
const FUNCTIONS: usize = 64;

/// Each function's addresses, and bytes that start with its name and a NUL. `text` is the address of
/// the code, for a table that leaves it to be filled in when the program is loaded.
pub(crate) fn functions(
    table: &[u8],
    text: u64,
) -> Option<impl Iterator<Item = (Range<u64>, &[u8])>> {
    let word = |at: usize| Some(u64::from_le_bytes(*table.get(at..)?.first_chunk()?));
    let from = |at| table.get(usize::try_from(word(at)?).ok()?..);
    let half = |bytes: &[u8], at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
    half(table, 0).filter(|magic| MAGICS.contains(magic))?;
    let text = word(TEXT_START).filter(|&start| start != 0).unwrap_or(text);
    let (names, list) = (from(NAMES)?, from(FUNCTIONS)?);
    // The list has a pair for each function, its start and the place of its record, and then an end.
    let function = move |index: usize| {
        let address = |index: usize| text.checked_add(half(list, 8 * index)?.into());
        let record = half(list, 8 * index + 4)? as usize;
        Some((address(index)?..address(index + 1)?, names.get(half(list, record + 4)? as usize..)?))
    };
    Some((0..usize::try_from(word(COUNT)?).ok()?).map_while(function))
}
