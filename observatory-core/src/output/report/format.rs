//! Numbers, durations and names as people read them.

use std::{fmt::Display, time::Duration};

use crate::model::Abi;

/// The exact number, in groups of three: `1,234,567`.
pub fn number(n: u64) -> String {
    let digits = n.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// About three digits, for where space is short: `812`, `18.2k`, `3.40M`.
pub fn compact(n: u64) -> String {
    scaled(n, &["", "k", "M", "G", "T", "P", "E"])
}

/// A call's duration: `310 ns`, `12.5 µs`, `1.20 s`.
pub fn nanos(n: u64) -> String {
    scaled(n, &[" ns", " µs", " ms", " s"])
}

fn scaled(n: u64, units: &[&str]) -> String {
    let (mut value, mut unit) = (n as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{}", units[unit])
}

/// A run's length: `84 ms`, `2.3 s`, `4 min 05 s`, `1 h 02 min`.
pub fn duration(length: impl Into<Duration>) -> String {
    let length = length.into();
    match length.as_secs() {
        0 => format!("{} ms", length.as_millis()),
        1..60 => format!("{:.1} s", length.as_secs_f64()),
        seconds @ 60..3600 => format!("{} min {:02} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {:02} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// `1 run`, `5 runs`, `2 capabilities`.
pub fn plural(n: impl TryInto<u64>, noun: &str) -> String {
    match (n.try_into().unwrap_or(u64::MAX), noun.strip_suffix("ty")) {
        (1, _) => format!("1 {noun}"),
        (n, Some(stem)) => format!("{} {stem}ties", number(n)),
        (n, None) => format!("{} {noun}s", number(n)),
    }
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// The first `most` items, and how many more there are: `read, write and 3 more`.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = join(items.by_ref().take(most), ", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {} more", number(more as u64)),
    }
}

/// `ioctl KVM_RUN`, or `getpid [i386]`: the native ABI goes without saying.
pub fn call(name: &str, abi: Option<Abi>, detail: Option<&str>) -> String {
    let abi = abi.filter(|&abi| abi != Abi::X86_64).map(|abi| format!("[{abi}]"));
    join([Some(name), abi.as_deref(), detail].into_iter().flatten(), " ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!([0, 999, 1_000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([999, 9_996, 18_240, 999_600].map(compact), ["999", "10.0k", "18.2k", "1.00M"]);
        assert_eq!([310, 12_500, 7_200_000_000_000].map(nanos), ["310 ns", "12.5 µs", "7200 s"]);
        assert_eq!(duration(Duration::from_secs(3725)), "1 h 02 min");
    }
}
