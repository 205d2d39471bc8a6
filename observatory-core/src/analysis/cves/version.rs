//! Upstream kernel versions, and which one a distribution's kernel is based on.

use std::{fmt, str::FromStr};

use jiff::{
    Span,
    civil::{Date, date},
};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::CveError;
use crate::model::Kernel;

const FINAL: u32 = u32::MAX;

/// An upstream release of Linux, such as 6.1.176.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, JsonSchema)]
#[schemars(with = "String")]
pub struct KernelVersion {
    numbers: [u32; 4],
    /// The number of a release candidate, or [`FINAL`].
    candidate: u32,
}

impl KernelVersion {
    /// `6.1.176`, `6.8-rc4`, `2.6.32.71` or `0`, and nothing more.
    pub(super) fn exact(text: &str) -> Option<Self> {
        let (text, candidate) = match text.split_once("-rc").or(text.split_once("~rc")) {
            Some((text, number)) => (text, number.parse().ok()?),
            None => (text, FINAL),
        };
        let mut numbers = [0; 4];
        for (at, part) in text.split('.').enumerate() {
            *numbers.get_mut(at)? = part.parse().ok()?;
        }
        (text.contains('.') || text == "0").then_some(Self { numbers, candidate })
    }

    /// The last version of `6.1.*`, or of `*`.
    pub(super) fn last_of(pattern: &str) -> Option<Self> {
        let known = pattern.strip_suffix('*')?.split_terminator('.');
        let mut numbers = [u32::MAX; 4];
        for (at, part) in known.enumerate() {
            *numbers.get_mut(at)? = part.parse().ok()?;
        }
        Some(Self { numbers, candidate: FINAL })
    }

    /// The upstream part of a package's version, such as `6.1.195-1` or `6.12~rc6-1~exp1`.
    pub(super) fn of_package(package: &str) -> Option<Self> {
        // A package that has gone back to an older release names that one after `really`.
        Self::exact(package.rsplit("really").next()?.split(['-', '+']).next()?)
    }

    /// From what a recording says of its kernel.
    pub fn of_recording(release: &str, kernel: Option<&Kernel>) -> Result<Self, CveError> {
        let stated = kernel.and_then(|kernel| match &kernel.signature {
            Some(signature) => Self::exact(signature.split(' ').next_back()?),
            None => Self::of_package(kernel.package_version()?),
        });
        stated.map_or_else(|| release.parse(), Ok)
    }

    /// About when mainline releases this series. It has kept to one release in 65 days, and to twenty for
    /// each first number, since 4.0.
    pub(super) fn expected_date(self) -> Option<Date> {
        const RELEASE_OF_6_0: Date = date(2022, 10, 2);
        let releases = (i64::from(self.numbers[0]) - 6) * 20 + i64::from(self.numbers[1]);
        RELEASE_OF_6_0.checked_add(Span::new().try_days(releases * 65).ok()?).ok()
    }

    /// Whether both are of one stable series, as 6.1.2 and 6.1.176 are.
    pub(crate) fn is_on_branch_of(self, other: Self) -> bool {
        let length = if self.numbers[0] < 3 { 3 } else { 2 };
        self.numbers[..length] == other.numbers[..length]
    }
}

impl Kernel {
    /// The version of the distribution's package that the kernel came in.
    pub fn package_version(&self) -> Option<&str> {
        match &self.signature {
            // As in `Ubuntu 6.8.0-45.45-generic 6.8.12`.
            Some(signature) => {
                let named = signature.split(' ').nth(1)?;
                Some(named.match_indices('-').nth(1).map_or(named, |(at, _)| &named[..at]))
            }
            None => {
                self.version.split(' ').skip_while(|word| !["Debian", "Kali"].contains(word)).nth(1)
            }
        }
    }
}

/// Takes a version, or a release as `uname -r` prints it.
impl FromStr for KernelVersion {
    type Err = CveError;

    fn from_str(written: &str) -> Result<Self, CveError> {
        let lower = written.trim().to_lowercase();
        let text = lower.strip_prefix('v').unwrap_or(&lower);
        let (numbers, suffix) =
            text.split_at(text.find(['-', '+', '_', '~']).unwrap_or(text.len()));
        let after = suffix.get(1..).unwrap_or_default();
        let candidate = after
            .strip_prefix("rc")
            .and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok());
        // Debian, Ubuntu and Red Hat call every kernel of a series `X.Y.0-N`.
        let hides_version =
            |it: &Self| it.numbers[2] == 0 && after.starts_with(|c: char| c.is_ascii_digit());
        Self::exact(numbers)
            .filter(|it| (2..100).contains(&it.numbers[0]) && !hides_version(it))
            .map(|it| Self { candidate: candidate.unwrap_or(FINAL), ..it })
            .ok_or_else(|| CveError::UnknownVersion(written.into()))
    }
}

impl fmt::Display for KernelVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.numbers {
            [a, b, 0, 0] => write!(f, "{a}.{b}"),
            [a, b, c, 0] => write!(f, "{a}.{b}.{c}"),
            [a, b, c, d] => write!(f, "{a}.{b}.{c}.{d}"),
        }?;
        if self.candidate == FINAL { Ok(()) } else { write!(f, "-rc{}", self.candidate) }
    }
}

impl Serialize for KernelVersion {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_upstream_version_is_read_or_refused() {
        let of = |release, version: &str, signature: Option<&str>| {
            let kernel = Kernel {
                version: version.into(),
                signature: signature.map(Into::into),
                ..Kernel::default()
            };
            KernelVersion::of_recording(release, Some(&kernel)).ok().map(|it| it.to_string())
        };
        let debian = "#1 SMP PREEMPT_DYNAMIC Debian 6.1.195-1 (2026-12-16)";
        assert_eq!(of("6.1.0-59-amd64", debian, None).unwrap(), "6.1.195");
        let ubuntu = Some("Ubuntu 6.8.0-45.45-generic 6.8.12");
        assert_eq!(of("6.8.0-45-generic", "#45-Ubuntu SMP", ubuntu).unwrap(), "6.8.12");
        assert_eq!(of("6.12.57+deb13-amd64", "#1", None).unwrap(), "6.12.57");
        assert_eq!(of("6.9.0-rc4-next", "#1", None).unwrap(), "6.9-rc4");
        for release in ["6.1.0-59-amd64", "5.14.0-427.el9.x86_64", "banana", "6", "6.1.x", ""] {
            assert_eq!(of(release, "#1 SMP", None), None, "{release}");
        }
    }

    #[test]
    fn versions_sort_by_number_with_candidates_first() {
        let all = ["0", "2.6.32.71", "6.1.9", "6.1.176", "6.8-rc4", "6.8", "6.8.1", "6.10"];
        assert!(all.map(|it| KernelVersion::exact(it).unwrap()).is_sorted_by(|a, b| a < b));
    }
}
