//! All that is needed to read the recordings and baselines of earlier formats.
//!
//! Format 1 holds a number where it had no name: `syscall_472`, `io_uring_op_63`, `0x3b64`. Those are
//! read as today's names, so that an unchanged program still matches its old recording.

use serde::{Deserialize, Deserializer};

use crate::model::{
    Abi, Condition, Refusal, Row, Surface, Text,
    names::{Detail, detail::Field, generated, io_uring_operation},
};

/// Format 2 has a header of format 1, and this line before its first row of a newer surface.
pub(crate) const FORMAT_2_MARKER: &[u8] = br#"{"header":{"format":2}}"#;

/// A surface or a hook that is watched by default, and was not in format 1. A comparison leaves it
/// out if one side lacks it, so that an unchanged program still passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LaterAddition {
    Surface(Surface),
    Hook(&'static str),
}

impl LaterAddition {
    pub(crate) const ALL: [Self; 4] = [
        Self::Surface(Surface::Netlink),
        Self::Surface(Surface::KvmRequest),
        Self::Surface(Surface::IoctlTarget),
        Self::Hook("file_ioctl_compat"),
    ];

    pub(crate) fn holds(self, surface: Option<Surface>, name: &str) -> bool {
        match self {
            Self::Surface(own) => surface == Some(own),
            Self::Hook(hook) => surface == Some(Surface::Lsm) && name == hook,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Surface(surface) => surface.into(),
            Self::Hook(hook) => hook,
        }
    }
}

/// The number behind a name that format 1 lacked.
fn added(name: &str) -> Option<u64> {
    let tables =
        [generated::syscalls::ADDED, generated::ioctls::ADDED, generated::constants::ADDED];
    tables.into_iter().flatten().find(|(_, added)| *added == name).map(|&(number, _)| number)
}

/// Whether format 1 showed this name as a number.
pub(crate) fn was_a_number(name: &str) -> bool {
    added(name).is_some()
}

/// Today's spelling of a row's name.
pub(crate) fn name(surface: Surface, abi: Option<Abi>, name: &Text) -> Text {
    let number = |prefix| name.strip_prefix(prefix)?.parse().ok();
    let upgraded = match (surface, abi) {
        (Surface::Syscall, Some(abi)) => number("syscall_").map(|number| abi.syscall(number)),
        (Surface::IoUring, _) => number("io_uring_op_").map(io_uring_operation),
        _ => None,
    };
    upgraded.filter(|name| was_a_number(name)).unwrap_or_else(|| name.clone())
}

/// Today's spelling of a syscall's detail.
pub(crate) fn detail(syscall: &str, detail: &Text) -> Text {
    let upgraded = || new_name(only_field(syscall)?, detail);
    upgraded().map_or_else(|| detail.clone(), Text::from)
}

/// Reads a row of a recording.
pub(crate) fn row<'de, D: Deserializer<'de>>(source: D) -> Result<Row, D::Error> {
    let mut row = Row::deserialize(source)?;
    row.name = name(row.surface, row.abi, &row.name);
    if row.surface == Surface::Syscall {
        row.detail = row.detail.map(|old| detail(&row.name, &old));
    }
    Ok(row)
}

/// Reads a refusal of a recording.
pub(crate) fn refusal<'de, D: Deserializer<'de>>(source: D) -> Result<Refusal, D::Error> {
    let mut refusal = Refusal::deserialize(source)?;
    refusal.syscall = name(Surface::Syscall, Some(refusal.abi), &refusal.syscall);
    refusal.detail = refusal.detail.map(|old| detail(&refusal.syscall, &old));
    Ok(refusal)
}

/// Today's spelling of a condition under which a filter allows a call, such as `arg1 = 0x3b64`.
pub(crate) fn condition(syscall: &str, condition: Condition) -> Condition {
    let Some(field) = only_field(syscall) else { return condition };
    condition.clauses().map(|it| clause(field, it)).collect()
}

/// The opposite: how format 1 wrote a word of a baseline's line, if it did so differently.
pub(crate) fn as_number(surface: Option<Surface>, abi: Option<Abi>, word: &str) -> Option<String> {
    let number = added(word)?;
    Some(match (surface, abi.and_then(|abi| abi.syscall_number(word))) {
        (_, Some(number)) => format!("syscall_{number}"),
        (Some(Surface::IoUring), _) => format!("io_uring_op_{number}"),
        (Some(Surface::Syscall), _) => format!("{number:#x}"),
        _ => return None,
    })
}

/// Only details of one field have gained names.
fn only_field(syscall: &str) -> Option<&'static Field> {
    let [field] = Detail::of(syscall)?.fields else { return None };
    Some(field)
}

/// Bits outside the field's mask follow the name, as a condition shows them.
fn new_name(field: &Field, hex: &str) -> Option<String> {
    let value = u64::from_str_radix(hex.strip_prefix("0x")?, 16).ok()?;
    let name = Some(field.name(value & field.mask, 0)).filter(|name| was_a_number(name))?;
    Some(match value & !field.mask {
        0 => name,
        rest => format!("{name}|{rest:#x}"),
    })
}

fn clause(field: &Field, clause: &str) -> String {
    let arg = format!("arg{}", field.arg);
    // A named value speaks for itself, so its argument is left out.
    for (start, end) in
        [(format!("{arg} = "), ""), (format!("{arg} & {:#x} = ", field.mask), " (any flags)")]
    {
        if let Some(name) = clause.strip_prefix(&start).and_then(|hex| new_name(field, hex)) {
            return name + end;
        }
    }
    if !clause.trim_start_matches('(').starts_with(&arg) {
        return clause.to_owned();
    }
    // Masks and the bounds of ranges stay numbers.
    let words: Vec<&str> = clause.split(' ').collect();
    let renew = |(before, word): (&str, &&str)| {
        let is_value = ["=", "!=", "in"].contains(&before) || before.ends_with(',');
        let hex = word.trim_matches(['{', '}', ',', ')']);
        let name = new_name(field, hex).filter(|_| is_value);
        name.map_or_else(|| (*word).to_owned(), |name| word.replace(hex, &name))
    };
    let before = [""].into_iter().chain(words.iter().copied());
    before.zip(&words).map(renew).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_of_a_condition_are_renamed() {
        let cases = [
            ("ioctl", "arg0 = ? and arg1 = 0x3b64", "arg0 = ? and VFIO_GET_API_VERSION"),
            ("ioctl", "arg1 != 0x3b64", "arg1 != VFIO_GET_API_VERSION"),
            (
                "ioctl",
                "arg1 not in {TIOCSTI, 0x3b64, 0x1234}",
                "arg1 not in {TIOCSTI, VFIO_GET_API_VERSION, 0x1234}",
            ),
            ("ioctl", "arg1 >= 0x3b64", "arg1 >= 0x3b64"),
            ("ioctl", "KVM_RUN and arg2 = 0x3b64", "KVM_RUN and arg2 = 0x3b64"),
            ("write", "arg1 = 0x3b64", "arg1 = 0x3b64"),
        ];
        for (syscall, old, new) in cases {
            assert_eq!(condition(syscall, Condition::parse(old)).to_string(), new);
        }
    }
}
