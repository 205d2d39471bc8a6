//! Engines' version strings, in all their spellings, and their order.

use std::{cmp::Ordering, fmt};

use jiff::civil::Date;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::error::{CatalogError, Result};
use crate::model::{text::Text, vocabulary};

vocabulary! {
    /// How an engine names its releases.
    Scheme {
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
#[derive(Clone, Debug)]
pub struct Version {
    written: Text,
    numbers: [u64; 3],
    stage: Stage,
    modified: bool,
}

impl Version {
    /// Finds the version in a bare string, a package's version, a library's file name, or the
    /// output of `--version`.
    pub fn parse(text: &str, scheme: Scheme) -> Result<Self> {
        let found = text.split_whitespace().find_map(Self::from_word);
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
        let word = word.split_once(':').map_or(word, |(_epoch, version)| version);
        let word = word.strip_prefix('v').unwrap_or(word);
        let (numbers, stage, rest) = dated(word).or_else(|| numbered(word))?;
        let is_suffix = rest.is_empty() || rest.starts_with(['+', '-', '_', '~']);
        // An unstamped build calls itself 0.0.0.
        (is_suffix && numbers != [0; 3]).then(|| Self {
            written: written.into(),
            numbers,
            stage,
            modified: !rest.is_empty() || word.starts_with("0.0~") || stage == Stage::Development,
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
    let tail = rest.strip_prefix(['-', '~']).unwrap_or(rest);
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

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.numbers, self.stage).cmp(&(other.numbers, other.stage))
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
        for (list, scheme) in [(&numbered[..], Numbered), (&dated[..], Dated)] {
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
        for text in ["1.1.5", "release-20241341.0", "runsc version VERSION_MISSING\nspec: 1.0.2"] {
            assert!(Version::parse(text, Dated).is_err(), "{text}");
        }
    }
}
