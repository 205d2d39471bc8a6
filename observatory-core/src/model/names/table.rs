//! Tables of numbers and their names.

/// Values and their names. Where two names share a value, the first is used.
pub(super) type Table = &'static [(u64, &'static str)];

pub(super) fn lookup(table: Table, value: u64) -> Option<&'static str> {
    table.iter().find(|(known, _)| *known == value).map(|(_, name)| *name)
}

/// A [`Table`], from words such as `KVM_RUN=0xae80`.
macro_rules! table {
    ($($name:ident = $value:literal)*) => { &[$(($value, stringify!($name))),*] };
}
