//! One record of the kernel's CNA, in CVE JSON 5, and which versions it calls affected.

use std::borrow::Cow;

use serde::Deserialize;

use super::{error::RecordError, version::KernelVersion};
use crate::{analysis::cves::Feed, model::Text};

/// The kernel's CNA, as its own tree and as cvelistV5 name it.
const ASSIGNERS: [&str; 2] =
    ["f4215fc3-5b6b-47ff-a258-f7189bd81038", "416baaa9-dc9f-4396-8d5f-8c081fb06d67"];
const MAX_FILES: usize = 4096;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cve {
    pub id: Text,
    pub title: Text,
    /// The CNA's CVSS base score.
    pub score: Option<f64>,
    /// Whether the record says that it has been exploited in the wild.
    pub is_exploited: bool,
    /// Where the fix went, in mainline's layout.
    pub files: Vec<Text>,
    blocks: Vec<Block>,
}

#[derive(Clone, Debug, PartialEq)]
struct Block {
    is_affected_by_default: bool,
    ranges: Vec<Range>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Range {
    from: KernelVersion,
    to: KernelVersion,
    includes_end: bool,
    is_affected: bool,
    /// Whether `from` is a fix, on a stable branch or in mainline.
    fix: Option<Tree>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Tree {
    Stable,
    Mainline,
}

pub(super) enum Parsed {
    Published(Cve),
    Rejected(Text),
    /// Another CNA's.
    Foreign,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    cve_metadata: Option<Metadata>,
    #[serde(borrow)]
    containers: Option<Containers<'a>>,
    #[serde(rename = "CVE_data_meta")]
    version_4: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    #[serde(alias = "cveID")]
    cve_id: String,
    assigner_org_id: Option<String>,
    assigner_short_name: Option<String>,
    state: Option<String>,
}

#[derive(Deserialize)]
struct Containers<'a> {
    #[serde(borrow)]
    cna: Container<'a>,
    /// What others add to the record, such as CISA.
    #[serde(default)]
    adp: Vec<Addition>,
}

#[derive(Deserialize)]
struct Addition {
    #[serde(default)]
    metrics: Vec<Metric>,
}

#[derive(Deserialize)]
struct Container<'a> {
    title: Option<Text>,
    #[serde(borrow, default)]
    affected: Vec<Affected<'a>>,
    #[serde(default)]
    metrics: Vec<Metric>,
}

#[derive(Deserialize)]
struct Metric {
    #[serde(rename = "cvssV3_1")]
    cvss: Option<Score>,
    other: Option<OtherMetric>,
}

#[derive(Deserialize)]
struct OtherMetric {
    #[serde(rename = "type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Score {
    base_score: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affected<'a> {
    product: Option<String>,
    default_status: Option<String>,
    #[serde(default)]
    program_files: Vec<String>,
    #[serde(borrow, default)]
    versions: Vec<VersionRange<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct VersionRange<'a> {
    #[serde(borrow)]
    version: Cow<'a, str>,
    less_than: Option<String>,
    less_than_or_equal: Option<String>,
    #[serde(borrow)]
    status: Cow<'a, str>,
    version_type: Option<String>,
}

impl Feed {
    /// `CVE-2024-26581`, from any letter case.
    pub fn parse_id(text: &str) -> Option<Text> {
        let upper = text.trim().to_ascii_uppercase();
        let (year, number) = upper.strip_prefix("CVE-")?.split_once('-')?;
        let is_id = year.len() == 4
            && (4..20).contains(&number.len())
            && year.bytes().chain(number.bytes()).all(|byte| byte.is_ascii_digit());
        is_id.then(|| upper.as_str().into())
    }
}

/// The CNA's own tree calls a rejected record published, so only its folder tells.
pub(super) fn parse(text: &str, in_rejected_folder: bool) -> Result<Parsed, RecordError> {
    let document: Document = serde_json::from_str(text)?;
    if document.version_4.is_some() {
        return Err(RecordError::OldFormat);
    }
    let metadata = document.cve_metadata.ok_or(RecordError::NotARecord)?;
    let id = Feed::parse_id(&metadata.cve_id).ok_or(RecordError::BadId)?;
    let mut affected = document.containers.iter().flat_map(|it| &it.cna.affected);
    let is_kernels = metadata.assigner_org_id.as_deref().is_some_and(|it| ASSIGNERS.contains(&it))
        || metadata.assigner_short_name.as_deref() == Some("Linux")
        || metadata.assigner_short_name.is_none()
            && affected.any(|it| it.product.as_deref() == Some("Linux"));
    if !is_kernels {
        return Ok(Parsed::Foreign);
    }
    if in_rejected_folder || metadata.state.is_some_and(|it| it.eq_ignore_ascii_case("rejected")) {
        return Ok(Parsed::Rejected(id));
    }
    let Containers { cna, adp } = document.containers.ok_or(RecordError::NoContainers)?;
    let mut others = adp.iter().flat_map(|it| &it.metrics).filter_map(|it| it.other.as_ref());
    let is_exploited = others.any(|it| it.kind.as_deref() == Some("kev"));
    let blocks = cna.affected.iter().map(Block::new).collect::<Result<Vec<_>, _>>()?;
    if blocks.iter().all(|block| block.ranges.is_empty()) && cna.affected.len() < 2 {
        return Err(RecordError::NoVersion);
    }
    let files = cna.affected.iter().flat_map(|block| &block.program_files);
    let mut files = Vec::from_iter(files.map(|it| Text::from(it.trim_start_matches("./"))));
    files.sort();
    files.dedup();
    if files.len() > MAX_FILES {
        return Err(RecordError::TooManyFiles(MAX_FILES));
    }
    let score = cna.metrics.iter().find_map(|metric| metric.cvss.as_ref()?.base_score);
    Ok(Parsed::Published(Cve {
        id,
        title: cna.title.unwrap_or_default(),
        score,
        is_exploited,
        files,
        blocks,
    }))
}

impl Block {
    fn new(affected: &Affected) -> Result<Self, RecordError> {
        let is_commit = |entry: &VersionRange| {
            entry.version_type.as_deref() == Some("git")
                || entry.version.len() >= 12
                    && entry.version.bytes().all(|it| it.is_ascii_hexdigit())
        };
        let ranges = affected.versions.iter().filter(|entry| !is_commit(entry)).map(|entry| {
            Range::new(entry).ok_or_else(|| RecordError::BadRange((*entry.version).into()))
        });
        Ok(Self {
            // `unknown` is no all-clear. With no default, the ranges say it all.
            is_affected_by_default: affected
                .default_status
                .as_deref()
                .is_some_and(|it| !is_clear(it)),
            ranges: ranges.collect::<Result<_, _>>()?,
        })
    }
}

fn is_clear(status: &str) -> bool {
    status.eq_ignore_ascii_case("unaffected")
}

impl Range {
    fn new(entry: &VersionRange) -> Option<Self> {
        let from = KernelVersion::exact(&entry.version)?;
        let end = entry.less_than.as_deref().or(entry.less_than_or_equal.as_deref());
        let to = match end {
            Some(end) => KernelVersion::exact(end).or_else(|| KernelVersion::last_of(end))?,
            None => from,
        };
        let fix = match end {
            _ if !is_clear(&entry.status) => None,
            Some("*") => Some(Tree::Mainline),
            Some(end) if end.ends_with('*') => Some(Tree::Stable),
            _ => None,
        };
        let (includes_end, is_affected) = (entry.less_than.is_none(), !is_clear(&entry.status));
        Some(Self { from, to, includes_end, is_affected, fix })
    }

    fn contains(&self, version: KernelVersion) -> bool {
        self.from <= version && (version < self.to || self.includes_end && version == self.to)
    }
}

impl Cve {
    fn ranges(&self) -> impl Iterator<Item = &Range> {
        self.blocks.iter().flat_map(|block| &block.ranges)
    }

    /// Every version that brought a fix.
    pub(super) fn fixes(&self) -> impl Iterator<Item = KernelVersion> {
        self.ranges().filter(|range| range.fix.is_some()).map(|range| range.from)
    }

    /// A fix on the kernel's own branch wins. Otherwise either block may call it affected: the first
    /// holds the stable branches that got the fault by backport, and the second all else.
    pub(crate) fn is_open_in(&self, version: KernelVersion) -> bool {
        let is_fixed = self.ranges().any(|it| it.fix == Some(Tree::Stable) && it.contains(version));
        let affects = |block: &Block| {
            let first = block.ranges.iter().find(|range| range.contains(version));
            first.map_or(block.is_affected_by_default, |range| range.is_affected)
        };
        !is_fixed && self.blocks.iter().any(affects)
    }

    /// The next release of the kernel's own branch that has the fix.
    pub(crate) fn fix_for(&self, version: KernelVersion) -> Option<KernelVersion> {
        self.fixes().filter(|fix| fix.is_on_branch_of(version) && *fix > version).min()
    }

    pub(crate) fn mainline_fix(&self) -> Option<KernelVersion> {
        self.ranges().filter(|it| it.fix == Some(Tree::Mainline)).map(|it| it.from).max()
    }
}
