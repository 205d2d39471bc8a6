//! The flags that say how kernel CVEs are judged. `cves` and `diff` share them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::Result;
use observatory_core::{
    analysis::cves::{DistributionFixes, Feed, Inputs, KernelVersion, Triage},
    files::KernelMap,
    footprint::Footprint,
    model::{Kernel, RunId, Text},
};

#[derive(clap::Args)]
pub(super) struct FeedArgs {
    /// The CVE records, from the kernel's vulns.git or from cvelistV5: a folder, a zip or a tar archive
    #[arg(long, value_name = "PATH")]
    pub feed: Option<PathBuf>,
    /// A map from `kernel-map`, to rule out code that is not built, and to find code that ran under --kfuncs
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// Assume this upstream kernel version, as 6.1.176 [default: the recorded kernel's]
    #[arg(long, value_name = "V")]
    kernel_version: Option<KernelVersion>,
    /// The distribution's changelog, or a list of the CVEs that it has fixed [default: the installed changelog]
    #[arg(long, value_name = "FILE")]
    fixes: Option<PathBuf>,
}

/// What is known of one recorded kernel.
pub(super) struct RecordedKernel {
    version: KernelVersion,
    fixes: Option<DistributionFixes>,
    map: Option<KernelMap>,
}

impl FeedArgs {
    pub(super) fn has_any(&self) -> bool {
        [&self.feed, &self.map, &self.fixes].iter().any(|it| it.is_some())
            || self.kernel_version.is_some()
    }

    pub(super) fn feed(&self) -> Result<&Path> {
        self.feed.as_deref().ok_or_else(|| {
            anyhow::anyhow!(
                "name the CVE records with --feed. To get them, run `git clone --depth 1 \
             https://git.kernel.org/pub/scm/linux/security/vulns.git`, and pass --feed vulns/cve"
            )
        })
    }

    pub(super) fn kernel(&self, footprint: &Footprint) -> Result<RecordedKernel> {
        let run = footprint.one_kernel()?;
        let (release, kernel) = (&run.header.host.kernel, run.kernel.as_ref());
        let version =
            self.kernel_version.map_or_else(|| KernelVersion::of_recording(release, kernel), Ok)?;
        // The recorded package says nothing of another version.
        let is_recorded =
            KernelVersion::of_recording(release, kernel).is_ok_and(|it| it == version);
        let package = kernel.and_then(Kernel::package_version).filter(|_| is_recorded);
        let fixes = match &self.fixes {
            Some(path) => Some(DistributionFixes::read(path, version, package)?),
            None => package
                .filter(|_| self.kernel_version.is_none())
                .and_then(|package| DistributionFixes::installed(release, version, package)),
        };
        let map = self.map.as_deref().map(KernelMap::open).transpose()?;
        map.iter().try_for_each(|map| map.check_kernel(&run.header.host, kernel))?;
        Ok(RecordedKernel { version, fixes, map })
    }
}

impl RecordedKernel {
    pub(super) fn triage<'a>(
        &'a self,
        footprint: &'a Footprint,
        feed: &'a Feed,
        ids: &'a BTreeSet<Text>,
        files: &'a BTreeMap<RunId, Text>,
    ) -> Result<Triage<'a>> {
        let (version, fixes, map) = (self.version, self.fixes.as_ref(), self.map.as_ref());
        Ok(Triage::new(Inputs { footprint, version, feed, fixes, map, ids, files })?)
    }
}
