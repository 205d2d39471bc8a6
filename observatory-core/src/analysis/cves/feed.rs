//! All of the kernel's records in a folder or an archive.

use std::{collections::BTreeSet, path::Path};

use jiff::civil::Date;
use observatory_support::files::{
    archive::{self, ArchiveError, Limits},
    input, printable,
};

use super::{
    error::{CveError, RecordError},
    record::{self, Cve, Parsed},
    version::KernelVersion,
};
use crate::model::Text;

const LIMITS: Limits = Limits { file_mib: 16, total_mib: 16_384, entries: 2_000_000 };
/// The other folders of the CNA's tree, which hold drafts, tools and schemas.
const NOT_RECORDS: [&str; 7] =
    ["testing", "reserved", "returned", "review", "schema", "tools", "scripts"];
/// cvelistV5's logs of its own changes.
const LOGS: [&str; 2] = ["delta.json", "deltaLog.json"];
const MAX_NAMED: usize = 1000;
const MAX_KEV_BYTES: u64 = 64 << 20;

/// The CVE records of the kernel's CNA.
#[derive(Debug, Default)]
pub struct Feed {
    /// In the order of their ids.
    pub(crate) cves: Vec<Cve>,
    /// The ids of the records that were withdrawn.
    pub rejected: BTreeSet<Text>,
    /// Each names a file and its fault.
    pub broken: Vec<Text>,
    /// How many are broken, with those past the limit of what is named.
    pub broken_count: usize,
    /// The records of other CNAs.
    pub foreign: usize,
}

impl Feed {
    /// A broken record is named, and the rest go on.
    pub fn read(path: &Path) -> Result<Self, CveError> {
        let mut feed = Self::default();
        let is_wanted = |name: &Path| {
            !name.iter().any(|part| NOT_RECORDS.iter().chain(&LOGS).any(|it| part == *it))
        };
        archive::for_each_json(path, LIMITS, &is_wanted, &mut |name, bytes| feed.add(name, bytes))
            .map_err(|source| CveError::Feed { feed: printable(path), source })?;
        feed.finish();
        if feed.cves.is_empty() {
            let first_broken = feed.broken.into_iter().next();
            return Err(CveError::NoRecords { feed: printable(path), first_broken });
        }
        Ok(feed)
    }

    /// Marks the CVEs of a list as known to be exploited: CISA's catalog as JSON or CSV, or an id on each line.
    pub fn mark_exploited(&mut self, path: &Path) -> Result<(), CveError> {
        let file = printable(path);
        let text = input::read_text(path, MAX_KEV_BYTES)
            .map_err(|source| CveError::Kev { file: file.clone(), source: Box::new(source) })?;
        let ids: BTreeSet<Text> = match text.trim_start().starts_with('{') {
            true => {
                let catalog: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
                let entries = catalog["vulnerabilities"].as_array().into_iter().flatten();
                entries.filter_map(|it| Self::parse_id(it["cveID"].as_str()?)).collect()
            }
            // An entry's notes may name other CVEs, so only its first column counts.
            false => {
                let first = |line: &str| {
                    line.split([',', ';', '\t', ' ', '"'])
                        .find(|it| !it.is_empty())
                        .and_then(Self::parse_id)
                };
                text.lines().filter_map(first).collect()
            }
        };
        if ids.is_empty() {
            return Err(CveError::NoKev(file));
        }
        self.cves.iter_mut().for_each(|cve| cve.is_exploited |= ids.contains(&cve.id));
        Ok(())
    }

    /// Takes one file, whose name is its path within the feed.
    pub fn add(&mut self, name: &Path, bytes: Result<&[u8], ArchiveError>) {
        let is_rejected = name.iter().any(|part| part.eq_ignore_ascii_case("rejected"));
        let parsed =
            bytes.map_err(RecordError::from).and_then(|bytes| match str::from_utf8(bytes) {
                Ok(text) => record::parse(text.trim_start_matches('\u{feff}'), is_rejected),
                Err(_) => record::parse(&input::decode(bytes)?, is_rejected),
            });
        match parsed {
            Ok(Parsed::Published(cve)) => self.cves.push(cve),
            Ok(Parsed::Rejected(id)) => drop(self.rejected.insert(id)),
            Ok(Parsed::Foreign) => self.foreign += 1,
            Err(error) => {
                self.broken_count += 1;
                if self.broken.len() < MAX_NAMED {
                    self.broken.push(format!("{}: {error}", printable(name)).into());
                }
            }
        }
    }

    /// Call it after the last [`add`](Self::add).
    pub fn finish(&mut self) {
        self.cves.retain(|cve| !self.rejected.contains(&cve.id));
        self.cves.sort_by(|a, b| a.id.cmp(&b.id));
        self.cves.dedup();
        self.broken.sort();
    }

    /// Of two copies of a record that disagree, the one that calls the CVE open counts.
    pub(crate) fn open_in(&self, version: KernelVersion) -> Vec<&Cve> {
        let mut open = Vec::from_iter(self.cves.iter().filter(|cve| cve.is_open_in(version)));
        open.dedup_by_key(|cve| cve.id.clone());
        open
    }

    /// About when it was last updated. The records have no dates, so this goes by the newest mainline
    /// release with a fix, and by the year in the newest id.
    pub(crate) fn date(&self) -> Option<Date> {
        let by_release = self.cves.iter().filter_map(Cve::mainline_fix).max()?.expected_date();
        let years = self.cves.iter().filter_map(|cve| cve.id.split('-').nth(1)?.parse().ok());
        by_release.max(years.max().and_then(|year| Date::new(year, 1, 1).ok()))
    }

    /// The latest release that the feed knows a fix in: on the kernel's branch or, if it has none
    /// there, on any.
    pub(crate) fn last_fix(&self, version: KernelVersion) -> Option<KernelVersion> {
        let fixes = || self.cves.iter().flat_map(Cve::fixes);
        fixes().filter(|fix| fix.is_on_branch_of(version)).max().or_else(|| fixes().max())
    }
}
