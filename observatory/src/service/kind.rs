//! A kind of sandbox: those that are expected to behave alike, and so share a baseline.

use std::fmt::{self, Write};

use observatory_common::kernel::WordHash;
use observatory_core::model::{Sandbox, Text};

pub(crate) const EXTENSION: &str = "baseline";
/// Stands in for the runtime of the tasks outside any sandbox.
const PLAIN: &str = "plain";
/// Stands in for an image or program that we did not learn.
const UNKNOWN: &str = "(unknown)";
/// File systems take names of 255 bytes.
const MAX_NAME_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kind {
    pub runtime: Text,
    /// The image, or else the entry program. A virtual machine has neither.
    pub subject: Option<Text>,
}

impl Kind {
    pub(crate) fn of(sandbox: &Sandbox) -> Self {
        let subject = sandbox.image.clone().or_else(|| sandbox.program.clone());
        Self { runtime: sandbox.runtime.clone(), subject }
    }

    pub(crate) fn plain(program: Option<Text>) -> Self {
        Self { runtime: PLAIN.into(), subject: program }
    }

    pub(crate) fn unknown(sandbox: Option<&Sandbox>) -> Self {
        let runtime = sandbox.map_or_else(|| UNKNOWN.into(), |it| it.runtime.clone());
        Self { runtime, subject: Some(UNKNOWN.into()) }
    }

    /// The name of its baseline. Whatever an image is called, this is one harmless file name.
    pub(crate) fn file_name(&self) -> String {
        let (whole, mut name) = (self.to_string(), String::new());
        for byte in whole.replacen(' ', "-", 1).bytes() {
            let _ = match byte {
                b'.' | b'-' | b'_' => name.write_char(byte.into()),
                _ if byte.is_ascii_alphanumeric() => name.write_char(byte.into()),
                _ => write!(name, "%{byte:02X}"),
            };
        }
        if name.len() > MAX_NAME_BYTES {
            name.truncate(MAX_NAME_BYTES);
            let _ = write!(name, "~{:016x}", WordHash::of(whole.as_bytes()).0);
        }
        format!("{name}.{EXTENSION}")
    }
}

/// `runc nginx:1.27`.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.runtime.fmt(f)?;
        self.subject.iter().try_for_each(|subject| write!(f, " {subject}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_image_gives_one_short_file_name_of_its_own() {
        let name =
            |image: &str| Kind { runtime: "runc".into(), subject: Some(image.into()) }.file_name();
        assert_eq!(name("../a b:1"), "runc-..%2Fa%20b%3A1.baseline");
        let [a, b] = ["a", "b"].map(|last| name(&("é".repeat(200) + last)));
        assert!(a != b && a.len() < 255, "{a}");
    }
}
