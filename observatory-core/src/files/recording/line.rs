//! What can be told of a line without parsing it, if it is spelt as the recorder spells it.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::model::SandboxId;

/// The kind of record: `tick`, for `{"tick":{…}}`.
pub(crate) fn kind(line: &[u8]) -> Option<&[u8]> {
    let rest = line.strip_prefix(b"{\"")?;
    let (kind, rest) = rest.split_at(rest.iter().position(|&byte| byte == b'"')?);
    (rest.starts_with(b"\":{\"") && rest.ends_with(b"}}")).then_some(kind)
}

/// The sandbox of a kind of record that comes in great numbers.
pub(crate) fn sandbox(line: &[u8]) -> Option<SandboxId> {
    // Inside a string, these quotes would be escaped.
    const KEY: &str = "\"sandbox\":";
    static FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(KEY));
    if !matches!(kind(line)?, b"row" | b"task" | b"phase" | b"refusal" | b"confinement") {
        return None;
    }
    leading_id(&line[FINDER.find(line)? + KEY.len()..])
}

/// The sandbox that a `sandbox` record describes.
pub(crate) fn described_sandbox(line: &[u8]) -> Option<SandboxId> {
    leading_id(line.strip_prefix(b"{\"sandbox\":{\"id\":")?)
}

fn leading_id(value: &[u8]) -> Option<SandboxId> {
    let digits = value.iter().take_while(|byte| byte.is_ascii_digit()).count();
    str::from_utf8(&value[..digits]).ok()?.parse().ok().map(SandboxId)
}
