//! A distribution's own list of the CVEs that its kernel has fixed.

use std::{
    collections::BTreeSet,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

use super::{record::cve_id, version::KernelVersion};
use crate::{
    files::{Error, input},
    model::text::Text,
};

const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct DistributionFixes {
    pub source: Text,
    pub ids: BTreeSet<Text>,
}

impl DistributionFixes {
    /// Reads a changelog or a list of ids, plain or gzipped. `package` is the kernel's, if it is known.
    pub fn read(path: &Path, version: KernelVersion, package: Option<&str>) -> Result<Self> {
        let source = input::name(path);
        let read = || {
            let within_limit = |reader: &mut dyn Read| -> Result<Vec<u8>> {
                let mut bytes = Vec::new();
                let length = reader.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
                ensure!(
                    length as u64 <= MAX_BYTES,
                    Error::TooLarge { file: source.clone(), limit: MAX_BYTES }
                );
                Ok(bytes)
            };
            let mut bytes = within_limit(&mut input::open(path)?)?;
            if bytes.starts_with(b"\x1f\x8b") {
                bytes = within_limit(&mut MultiGzDecoder::new(&bytes[..]))?;
            }
            // Old entries of a changelog may be in any encoding.
            let text =
                input::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            ensure!(text.lines().flat_map(ids_in).next().is_some(), "it names no CVE");
            fixed(&text, version, package)
        };
        let ids = read().with_context(|| format!("cannot take fixes from {source}"))?;
        Ok(Self { source, ids })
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
    words.filter(|word| word.len() >= "CVE-2000-0000".len()).filter_map(cve_id)
}

/// The version in a line such as `linux (6.1.194-1) bookworm-security; urgency=high`.
fn heading(line: &str) -> Option<&str> {
    let (name, rest) = line.split_once(" (")?;
    let (version, rest) = rest.split_once(')')?;
    (name.starts_with("linux") && !name.contains(' ') && rest.contains(';')).then_some(version)
}

/// Leaves out what was fixed in a later package: the one that is installed need not be the one that runs.
fn fixed(text: &str, version: KernelVersion, package: Option<&str>) -> Result<BTreeSet<Text>> {
    if !text.lines().any(|line| heading(line).is_some()) {
        let is_later = |word: &str| {
            KernelVersion::of_package(word)
                .is_some_and(|it| it.is_on_branch_of(version) && it > version)
        };
        let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default());
        let lines = lines.filter(|line| !line.split([' ', '\t', ',']).any(is_later));
        return Ok(lines.flat_map(ids_in).collect());
    }
    let is_ours = |entry: &str| match package {
        // Debian's signed image calls 6.1.195-1 `6.1.195+1`.
        Some(package) => entry.replace('+', "-") == package.replace('+', "-"),
        None => KernelVersion::of_package(entry).is_some_and(|entry| entry <= version),
    };
    let mut lines = text.lines().skip_while(|line| !heading(line).is_some_and(is_ours)).peekable();
    let wanted = package.map_or(version.to_string(), str::to_owned);
    ensure!(
        lines.peek().is_some(),
        "it has no entry for {wanted}; give the changelog of that package"
    );
    Ok(lines.flat_map(ids_in).collect())
}
