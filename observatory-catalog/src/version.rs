//! Engines' version strings, in all their spellings, and their order.

use std::{cmp::Ordering, fmt};

use jiff::civil::Date;
use observatory_support::{Text, vocabulary};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::error::{CatalogError, Result};

vocabulary! {
    /// How an engine names its releases.
    pub Scheme {
        /// `1.2.0-rc.3`, `v44.0`.
        Numbered = "numbered",
        /// `release-20240729.0`.
        Dated = "dated",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Development,
    Candidate(u64),
    Final,
}

/// A version as it was written. It compares by the upstream release that it stands for.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(with = "String")]
pub struct Version {
    written: Text,
    numbers: [u64; 3],
    stage: Stage,
    /// The time in a Go pseudo-version, which names a commit after the stage's own tag. Otherwise 0.
    commit: u64,
    modified: bool,
}

impl Version {
    /// Finds the version in a bare string, a package's version, a library's file name, or the
    /// output of `--version`.
    pub fn parse(text: &str, scheme: Scheme) -> Result<Self> {
        // What follows a label such as `spec:` or `go:` is the version of something else.
        let is_label = |word: &str| word.ends_with(':') && !word.eq_ignore_ascii_case("version:");
        let mut own = text.split_whitespace().take_while(|word| !is_label(word) && *word != "spec");
        let found = own.find_map(Self::from_word);
        found.filter(|version| version.scheme() == scheme).ok_or_else(|| {
            let example = match scheme {
                Scheme::Numbered => "1.2.8, v44.0, 1.3.0-rc.1 or 1.1.5+ds1",
                Scheme::Dated => "release-20240729.0 or 0.0~20240729.0",
            };
            CatalogError::UnknownVersion { text: text.into(), example }
        })
    }

    fn from_word(written: &str) -> Option<Self> {
        let lower = written.to_ascii_lowercase();
        let word = lower.split_once(".so.").map_or(&*lower, |(_library, version)| version);
        let epoch = leading_number(word).and_then(|(_epoch, rest)| rest.strip_prefix(':'));
        let word = epoch.unwrap_or(word);
        // A package that has gone back to an older release names that one after `really`.
        let really = word
            .rsplit_once("really")
            .map(|(_, real)| real.trim_start_matches(['.', '-', '+', '~']));
        let word = really.unwrap_or(word);
        let word = word.strip_prefix('v').unwrap_or(word);
        let (numbers, stage, rest) = dated(word).or_else(|| numbered(word))?;
        let (stage, commit, rest) = match (pseudo_version(rest), stage) {
            (Some((time, hash)), Stage::Final) => (Stage::Development, time, hash),
            (Some((time, hash)), _) => (stage, time, hash),
            (None, Stage::Final) if !is_day(numbers[0]) => (packaged_stage(rest)?, 0, rest),
            (None, _) => (stage, 0, rest),
        };
        let is_suffix = rest.is_empty() || rest.starts_with(['+', '-', '_', '~']);
        // An unstamped build calls itself 0.0.0.
        (is_suffix && numbers != [0; 3]).then(|| Self {
            written: written.into(),
            numbers,
            stage,
            commit,
            modified: really.is_some()
                || !rest.is_empty()
                || word.starts_with("0.0~")
                || stage == Stage::Development,
        })
    }

    pub fn scheme(&self) -> Scheme {
        if is_day(self.numbers[0]) { Scheme::Dated } else { Scheme::Numbered }
    }

    pub fn is_final(&self) -> bool {
        self.stage == Stage::Final
    }

    /// A distribution's, a fork's or a development build: it may hold fixes that its number hides.
    pub fn is_modified(&self) -> bool {
        self.modified
    }
}

fn is_day(number: u64) -> bool {
    (20_000_000..30_000_000).contains(&number)
        && Date::strptime("%Y%m%d", number.to_string()).is_ok()
}

fn leading_number(text: &str) -> Option<(u64, &str)> {
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    Some((text[..text.len() - rest.len()].parse().ok()?, rest))
}

fn dotted_number(text: &str) -> Option<(u64, &str)> {
    leading_number(text.strip_prefix('.')?)
}

fn dated(word: &str) -> Option<([u64; 3], Stage, &str)> {
    if let Some(pseudo) = word.strip_prefix("0.0.0-") {
        // Go names a commit by its time. The release of that day may lack it, so it sorts later.
        let (time, rest) = leading_number(pseudo)?;
        let day = time / 1_000_000;
        return is_day(day).then_some(([day, 0, 1], Stage::Final, rest));
    }
    let bare = ["release-", "0.0~"].iter().find_map(|prefix| word.strip_prefix(prefix));
    let (day, rest) = leading_number(bare.unwrap_or(word))?;
    let (respin, rest) = dotted_number(rest).unwrap_or((0, rest));
    is_day(day).then_some(([day, respin, 0], Stage::Final, rest))
}

fn numbered(word: &str) -> Option<([u64; 3], Stage, &str)> {
    let (major, rest) = leading_number(word)?;
    let (minor, rest) = dotted_number(rest)?;
    let (patch, rest) = dotted_number(rest).unwrap_or((0, rest));
    let tail = rest.strip_prefix(['-', '~', '_']).unwrap_or(rest);
    let (stage, rest) = if let Some(candidate) = tail.strip_prefix("rc") {
        let (number, rest) = dotted_number(candidate).or_else(|| leading_number(candidate))?;
        (Stage::Candidate(number), rest)
    } else if let Some(rest) = tail.strip_prefix("dev") {
        (Stage::Development, rest)
    } else {
        (Stage::Final, rest)
    };
    Some(([major, minor, patch], stage, rest))
}

/// The time and the rest of Go's `-0.TIME-HASH`, or after a candidate, `.0.TIME-HASH`.
fn pseudo_version(suffix: &str) -> Option<(u64, &str)> {
    let (time, rest) = leading_number(suffix.strip_prefix(['-', '.'])?.strip_prefix("0.")?)?;
    (is_day(time / 1_000_000) && rest.starts_with('-')).then_some((time, rest))
}

/// An RPM keeps the candidate in its own release, as in `1.0.0-56.rc5.dev.el8`. `None` for a suffix
/// that puts the build before its release without saying how far.
fn packaged_stage(suffix: &str) -> Option<Stage> {
    let words = Vec::from_iter(suffix.split(|c: char| !c.is_ascii_alphanumeric()));
    for (at, word) in words.iter().enumerate() {
        if let Some(number) = word.strip_prefix("rc") {
            let number = if number.is_empty() { words.get(at + 1)? } else { number };
            return number.parse().ok().map(Stage::Candidate);
        }
    }
    let is_early = |word: &&str| {
        let name = word.trim_end_matches(|c: char| c.is_ascii_digit());
        ["alpha", "beta", "dev", "pre", "preview", "snapshot", "nightly"].contains(&name)
    };
    // After a `+`, as in runc's own `1.1.0+dev`, a build comes after its release.
    let is_before = !suffix.starts_with('+') && words.iter().any(is_early)
        || suffix.starts_with("-0.")
        || suffix.starts_with('~') && !suffix.starts_with("~ds");
    (!is_before).then_some(Stage::Final)
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.numbers, self.stage, self.commit).cmp(&(other.numbers, other.stage, other.commit))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Version {}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.fmt(f)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.written.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(deserializer)?;
        Self::from_word(text.trim())
            .ok_or_else(|| D::Error::custom(format!("`{text}` is not a version")))
    }
}

#[cfg(test)]
mod tests {
    use Scheme::{Dated, Numbered};

    use super::*;

    #[test]
    fn every_spelling_stands_for_its_release() {
        for (written, scheme, release, modified) in [
            ("Firecracker v1.14.1\n\n", Numbered, "1.14.1", false),
            ("v1.14.1_431f1fc", Numbered, "1.14.1", true),
            ("V1.14.1+fuzzing", Numbered, "1.14.1", true),
            ("cloud-hypervisor v44.0.0", Numbered, "44.0", false),
            ("v44.0-12-gabc1234-dirty", Numbered, "44.0", true),
            ("libkrun.so.1.19.0", Numbered, "1.19.0", false),
            ("runc version 1.1.5+ds1\nspec: 1.0.2-dev", Numbered, "1.1.5", true),
            ("1:1.1.12-0ubuntu2~22.04.1", Numbered, "1.1.12", true),
            ("1.0.0~rc93+ds1-5", Numbered, "1.0.0-rc.93", true),
            ("1.0.0-56.rc5.dev.git2abd837.el8", Numbered, "1.0.0-rc5", true),
            ("1.0.0_rc95-r0", Numbered, "1.0.0-rc95", true),
            ("1.1.0+dev", Numbered, "1.1.0", true),
            ("runsc version 0.0~20221219.0\nspec: 1.0.2-dev", Dated, "release-20221219.0", true),
            ("release-20260824.0-120-g727c8c389c36", Dated, "20260824.0", true),
            ("20240729", Dated, "release-20240729.0", false),
        ] {
            let version = Version::parse(written, scheme).unwrap();
            assert_eq!(version, Version::parse(release, scheme).unwrap(), "{written}");
            assert_eq!(version.is_modified(), modified, "{written}");
        }
    }

    #[test]
    fn candidates_sort_by_number_and_before_their_release() {
        let numbered = ["1.0.0-dev", "1.0.0-rc7", "1.0.0-rc10", "1.0.0-rc93", "1.0.0", "1.0.10"];
        let dated = ["20260209.0", "v0.0.0-20260209101500-0123abcd", "20260209.1", "20260216.0"];
        let commits = [
            "1.1.11",
            "v1.1.12-0.20240101000000-0123456789ab",
            "1.1.12",
            "1.2.0-rc.1",
            "1.2.0-rc.1.0.20240517111452-0123456789ab",
            "1.2.0-rc.2",
        ];
        for (list, scheme) in
            [(&numbered[..], Numbered), (&commits[..], Numbered), (&dated[..], Dated)]
        {
            let versions = list.iter().map(|text| Version::parse(text, scheme).unwrap());
            assert!(versions.is_sorted_by(|a, b| a < b));
        }
    }

    #[test]
    fn what_names_no_release_is_refused() {
        for text in
            ["", "latest", "1", "1.x", "1.2.x", "1.2.3.4", "1.2.0-rc", "0.0.0", "20240729.0"]
        {
            assert!(Version::parse(text, Numbered).is_err(), "{text}");
        }
        let others = ["runc version spec: 1.0.1", "spec:1.0.1", "runc version\nlibseccomp: 2.5.4"];
        let early =
            ["1.2.0-beta.1", "1.0.0-93.dev.git2abd837.fc30", "1.2.0~git20240101", "1.2.0-0.3.fc40"];
        for text in others.into_iter().chain(early) {
            assert!(Version::parse(text, Numbered).is_err(), "{text}");
        }
        for text in ["1.1.5", "release-20241341.0", "runsc version VERSION_MISSING\nspec: 1.0.2"] {
            assert!(Version::parse(text, Dated).is_err(), "{text}");
        }
    }

    #[test]
    fn a_package_that_went_back_is_the_older_release() {
        let parse = |text| Version::parse(text, Scheme::Numbered).unwrap();
        for text in ["1.1.12+really1.1.5-1", "2:1.1.12~really1.1.5+ds1", "1.1.12.is.really.1.1.5"] {
            assert_eq!(parse(text).cmp(&parse("1.1.5")), std::cmp::Ordering::Equal, "{text}");
        }
    }
}
