//! Reads the build id from ELF notes, as /sys/kernel/notes and a kernel's image hold them.

use crate::model::text::Text;

const GNU_BUILD_ID: usize = 3;

pub fn build_id(mut notes: &[u8]) -> Option<Text> {
    loop {
        let word = |at: usize| Some(u32::from_le_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let (name_length, length, kind) = (word(0)?, word(4)?, word(8)?);
        let (name, rest) = notes.get(12..)?.split_at_checked(name_length.next_multiple_of(4))?;
        if kind == GNU_BUILD_ID && name == b"GNU\0" {
            return Some(hex::encode(rest.get(..length)?).into());
        }
        notes = rest.get(length.next_multiple_of(4)..)?;
    }
}
