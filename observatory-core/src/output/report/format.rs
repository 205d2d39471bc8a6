//! Numbers, durations and names as people read them.

use std::time::Duration;

use crate::model::Abi;
pub use crate::model::phrase::{join, number, plural, some_of};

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

/// `ioctl KVM_RUN`, or `getpid [i386]`: the native ABI goes without saying.
pub fn call(name: &str, abi: Option<Abi>, detail: Option<&str>) -> String {
    let abi = abi.filter(|abi| !abi.is_native()).map(|abi| format!("[{abi}]"));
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
