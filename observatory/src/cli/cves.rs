//! `observatory cves`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use observatory_core::{
    analysis::cves::{DistributionFixes, Feed, Inputs, KernelVersion, Tier, Triage},
    files::KernelMap,
    model::{Kernel, Text},
};
use observatory_support::phrase::{plural, some_of};

use super::{
    args::SandboxArgs,
    print::{print, print_report},
};

const EXAMPLES: &str = "Examples:
  observatory cves app.obs --feed vulns/cve                        unfixed CVEs, and who can reach them
  observatory cves app.obs --feed vulns/cve --id CVE-2025-21756    one CVE, and what closes it

With --id, the exit status is 1 if one is within reach of a sandbox, and 3 if none is but one is unknown.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// Recordings made on one kernel; several stand side by side
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Required: the CVE records, from the kernel's vulns.git or from cvelistV5: a folder, a zip or a tar archive
    #[arg(long, value_name = "PATH")]
    feed: Option<PathBuf>,
    /// A map from `kernel-map`, to rule out code that is not built, and to find code that ran under --kfuncs
    #[arg(long, value_name = "FILE")]
    map: Option<PathBuf>,
    /// Assume this upstream kernel version, as 6.1.176 [default: the recorded kernel's]
    #[arg(long, value_name = "V")]
    kernel_version: Option<KernelVersion>,
    /// The distribution's changelog, or a list of the CVEs that it has fixed [default: the installed changelog]
    #[arg(long, value_name = "FILE")]
    fixes: Option<PathBuf>,
    /// Only these CVEs
    #[arg(long, value_name = "CVE", num_args = 1.., value_delimiter = ',', value_parser = parse_id)]
    id: Vec<Text>,
    /// Exit with 3 if the feed is older than the kernel, or months old
    #[arg(long)]
    fail_if_stale: bool,
    #[command(flatten)]
    sandboxes: SandboxArgs,
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Markdown,
    Html,
    Openvex,
}

fn parse_id(text: &str) -> Result<Text, &'static str> {
    Feed::parse_id(text).ok_or("write it as CVE-2025-21756")
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let feed = args.feed.as_deref().context(
        "name the CVE records with --feed. To get them, run `git clone --depth 1 \
         https://git.kernel.org/pub/scm/linux/security/vulns.git`, and pass --feed vulns/cve",
    )?;
    let footprint = args.sandboxes.load_all(&args.files)?;
    let run = footprint.one_kernel()?;
    let (release, kernel) = (&run.header.host.kernel, run.kernel.as_ref());
    let version =
        args.kernel_version.map_or_else(|| KernelVersion::of_recording(release, kernel), Ok)?;
    // The recorded package says nothing of another version.
    let is_recorded = KernelVersion::of_recording(release, kernel).is_ok_and(|it| it == version);
    let package = kernel.and_then(Kernel::package_version).filter(|_| is_recorded);
    let fixes = match &args.fixes {
        Some(path) => Some(DistributionFixes::read(path, version, package)?),
        None => package
            .filter(|_| args.kernel_version.is_none())
            .and_then(|package| DistributionFixes::installed(release, version, package)),
    };
    let map = args.map.as_deref().map(KernelMap::open).transpose()?;
    map.iter().try_for_each(|map| map.check_kernel(release, kernel))?;
    let (feed, ids) = (Feed::read(feed)?, args.id.iter().cloned().collect());
    let (fixes, map) = (fixes.as_ref(), map.as_ref());
    let triage =
        Triage::new(Inputs { footprint: &footprint, version, feed: &feed, fixes, map, ids: &ids })?;

    if matches!(args.format, Format::Json | Format::Openvex) {
        triage.staleness().iter().for_each(|why| log::warn!("{why}"));
    }
    match args.format {
        Format::Text => print_report(&triage.document()),
        Format::Markdown => print(&triage.document().markdown()),
        Format::Html => print(&triage.document().html()),
        Format::Json => print(&triage.json()?),
        Format::Openvex => match triage.openvex()? {
            Some(document) => print(&document),
            None => {
                log::warn!(
                    "no CVE is open, and an OpenVEX document cannot be empty, so none was written"
                );
                Ok(())
            }
        },
    }?;
    feed.broken.iter().for_each(|broken| log::warn!("skipped {broken}"));
    if !feed.rejected.is_empty() && ids.is_empty() {
        log::warn!(
            "left out {}: {}",
            plural(feed.rejected.len(), "rejected record"),
            some_of(&feed.rejected, 4)
        );
    }

    Ok(ExitCode::from(match triage.closest().filter(|_| !ids.is_empty()) {
        Some(tier) if tier.is_within_reach() => 1,
        Some(Tier::Unknown) => 3,
        _ if triage.missing().next().is_some() || args.fail_if_stale && triage.is_stale() => 3,
        _ => 0,
    }))
}
