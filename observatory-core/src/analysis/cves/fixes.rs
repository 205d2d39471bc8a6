//! A distribution's own list of the CVEs that its kernel has fixed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use observatory_support::files::{FileError, decompress, input};

use super::{CveError, version::KernelVersion};
use crate::{analysis::cves::Feed, model::Text};

const MAX_BYTES: u64 = 64 << 20;

/// The CVEs that a distribution has fixed in its own build of a kernel.
#[derive(Debug)]
pub struct DistributionFixes {
    /// The file that says so.
    pub source: Text,
    /// The ids of those CVEs.
    pub ids: BTreeSet<Text>,
}

impl DistributionFixes {
    /// Reads a changelog or a list of ids, plain or compressed. `package` is the kernel's, if it is known.
    pub fn read(
        path: &Path,
        version: KernelVersion,
        package: Option<&str>,
    ) -> Result<Self, CveError> {
        let file = input::name(path);
        let read = || {
            let unpacked = decompress(input::open(path)?);
            let unpacked =
                unpacked.map_err(|source| FileError::Read { file: file.clone(), source })?;
            input::read_within(unpacked, file.clone(), MAX_BYTES)
        };
        let bytes =
            read().map_err(|it| CveError::Fixes { file: file.clone(), source: it.into() })?;
        // Old entries of a changelog may be in any encoding.
        let text = input::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        if text.lines().flat_map(ids_in).next().is_none() {
            return Err(CveError::NoFixes(file));
        }
        let Some(ids) = fixed(&text, version, package) else {
            let package = package.map_or(version.to_string(), str::to_owned);
            return Err(CveError::OtherPackage { file, package });
        };
        Ok(Self { source: file, ids })
    }

    /// The changelog of this very package, if it is installed on this machine.
    pub fn installed(release: &str, version: KernelVersion, package: &str) -> Option<Self> {
        let is_plain = release.chars().all(|c| c.is_ascii_alphanumeric() || ".-+_~".contains(c));
        let mut paths =
            ["linux-image", "linux-modules"].into_iter().filter(|_| is_plain).flat_map(|name| {
                ["changelog.gz", "changelog.Debian.gz"]
                    .map(|file| PathBuf::from(format!("/usr/share/doc/{name}-{release}/{file}")))
            });
        paths.find_map(|path| Self::read(&path, version, Some(package)).ok())
    }
}

fn ids_in(line: &str) -> impl Iterator<Item = Text> {
    let words = line.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    words.filter(|word| word.len() >= "CVE-2000-0000".len()).filter_map(Feed::parse_id)
}

/// The version in a line such as `linux (6.1.194-1) bookworm-security; urgency=high`.
fn heading(line: &str) -> Option<&str> {
    let (name, rest) = line.split_once(" (")?;
    let (version, rest) = rest.split_once(')')?;
    (name.starts_with("linux") && !name.contains(' ') && rest.contains(';')).then_some(version)
}

/// Leaves out what was fixed in a later package: the one that is installed need not be the one that runs.
/// `None` if the changelog has no entry for the package.
fn fixed(text: &str, version: KernelVersion, package: Option<&str>) -> Option<BTreeSet<Text>> {
    if !text.lines().any(|line| heading(line).is_some()) {
        let is_later = |word: &str| {
            KernelVersion::of_package(word)
                .is_some_and(|it| it.is_on_branch_of(version) && it > version)
        };
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
        let lines = lines.filter(|line| !line.split([' ', '\t', ',']).any(is_later));
        return Some(unreverted(lines));
    }
    let is_ours = |entry: &str| match package {
        // Debian's signed image calls 6.1.195-1 `6.1.195+1`.
        Some(package) => entry.replace('+', "-") == package.replace('+', "-"),
        None => KernelVersion::of_package(entry).is_some_and(|entry| entry <= version),
    };
    let mut lines = text.lines().skip_while(|line| !heading(line).is_some_and(is_ours)).peekable();
    lines.peek()?;
    Some(unreverted(lines))
}

/// The CVEs whose first mention, which in a changelog is the newest, does not speak of a revert. A
/// revert can itself be the fix, but the words do not tell which it is.
fn unreverted<'a>(lines: impl Iterator<Item = &'a str>) -> BTreeSet<Text> {
    let (mut is_fixed, mut in_revert) = (BTreeMap::new(), false);
    for line in lines {
        let text = line.trim_start();
        let continues = text.len() < line.len() && !text.starts_with(['-', '*', '+']);
        in_revert = continues && in_revert || line.to_ascii_lowercase().contains("revert");
        ids_in(line).for_each(|id| _ = is_fixed.entry(id).or_insert(!in_revert));
    }
    is_fixed.into_iter().filter_map(|(id, is_fixed)| is_fixed.then_some(id)).collect()
}
