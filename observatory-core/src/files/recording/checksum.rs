//! The running CRC-32 of a run's lines. It is the last field of each header, tick, gap and trailer,
//! where an older reader skips it. Line ends are no part of it, so a file saved with CRLF still opens.

use crc32fast::Hasher;

use crate::files::Damage;

const BEFORE: &[u8] = b",\"crc32\":\"";
const DIGITS: usize = 8;
const AFTER: &[u8] = b"\"}}";
const RECORD_END: &[u8] = b"}}";

#[derive(Default)]
pub(super) struct Checksum(Hasher);

impl Checksum {
    /// Adds a line to the sum. A header starts the sum again.
    fn add(&mut self, line: &[u8]) {
        if line.starts_with(b"{\"header\"") {
            self.0.reset();
        }
        self.0.update(line);
    }

    fn digits(&self) -> String {
        format!("{:08x}", self.0.clone().finalize())
    }

    /// Adds a line to the sum. If its kind of record carries a checksum, writes the sum into the line
    /// and returns true.
    pub(crate) fn seal(&mut self, line: &mut Vec<u8>) -> bool {
        self.add(line);
        let carries =
            matches!(super::line::kind(line), Some(b"header" | b"tick" | b"gap" | b"trailer"));
        if carries {
            line.truncate(line.len() - RECORD_END.len());
            line.extend([BEFORE, self.digits().as_bytes(), AFTER].concat());
        }
        carries
    }

    /// Adds a line to the sum. If it carries a checksum, that is checked and removed.
    pub(crate) fn verify(&mut self, line: &mut Vec<u8>) -> Result<(), Damage> {
        let carried = || {
            let (start, digits) = line.strip_suffix(AFTER)?.split_last_chunk::<DIGITS>()?;
            Some((start.strip_suffix(BEFORE)?.len(), *digits))
        };
        let carried = carried();
        if let Some((length, _)) = carried {
            line.truncate(length);
            line.extend(RECORD_END);
        } else if super::line::kind(line) == Some(b"gap") {
            // Anyone may add a gap to a recording, since that only makes it claim less.
            return Ok(());
        }
        self.add(line);
        match carried {
            Some((_, digits)) if digits != self.digits().as_bytes() => Err(Damage::Checksum),
            _ => Ok(()),
        }
    }
}
