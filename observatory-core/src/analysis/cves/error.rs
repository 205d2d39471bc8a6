//! Why CVEs cannot be judged.

use observatory_support::files::{EncodingError, FileError, archive::ArchiveError};

use crate::{files::kernel_map::MapError, model::Text};

/// Why a feed or a list of fixes cannot be used, or a recording cannot be judged by them.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant has its message")]
pub enum CveError {
    #[error("cannot read the feed {feed}")]
    Feed { feed: Text, source: ArchiveError },
    #[error(
        "{feed} has no usable record of the kernel's CNA{}; give --feed the `cve` folder of \
         git.kernel.org/pub/scm/linux/security/vulns.git, or cvelistV5",
        first_broken.as_ref().map(|first| format!(" ({first})")).unwrap_or_default()
    )]
    NoRecords { feed: Text, first_broken: Option<Text> },
    #[error("cannot take fixes from {file}")]
    Fixes { file: Text, source: Box<FileError> },
    #[error("cannot take fixes from {0}: it names no CVE")]
    NoFixes(Text),
    #[error("cannot take known exploited CVEs from {file}")]
    Kev { file: Text, source: Box<FileError> },
    #[error(
        "{0} lists no CVE, or is cut; give --kev CISA's catalog as JSON or CSV, or an id on each line"
    )]
    NoKev(Text),
    #[error(
        "cannot take fixes from {file}: it has no entry for {package}; give the changelog of that package"
    )]
    OtherPackage { file: Text, package: String },
    #[error(
        "`{0}` does not say which upstream kernel it is; give that with --kernel-version, as in 6.1.176"
    )]
    UnknownVersion(Text),
    #[error("the recording has no sandbox that ran a guest")]
    NoSandbox,
    #[error(
        "the recordings are of different kernels, {0} and {other}; run `cves` once for each kernel",
        other = if .0 == .1 { "another build of it" } else { .1.as_str() }
    )]
    SeveralKernels(Text, Text),
    #[error(transparent)]
    Map(#[from] MapError),
}

/// What is wrong with one record of a feed.
#[derive(Debug, thiserror::Error)]
pub(super) enum RecordError {
    #[error(transparent)]
    File(#[from] ArchiveError),
    #[error(transparent)]
    Encoding(#[from] EncodingError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("it is in the old format, CVE JSON 4")]
    OldFormat,
    #[error("it is not a CVE record")]
    NotARecord,
    #[error("its id is not a CVE id")]
    BadId,
    #[error("it has no `containers`")]
    NoContainers,
    #[error("it names no version of the kernel")]
    NoVersion,
    #[error("it names more than {0} files")]
    TooManyFiles(usize),
    #[error("the range from `{0}` cannot be read")]
    BadRange(Text),
}
