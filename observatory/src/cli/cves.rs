//! `observatory cves`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use observatory_core::{
    analysis::cves::{Feed, Tier},
    model::Text,
};
use observatory_support::phrase::{plural, some_of};

use super::{
    args::SandboxArgs,
    feed::FeedArgs,
    print::{print, print_json, print_report},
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
    #[command(flatten)]
    feed: FeedArgs,
    /// A list of known exploited CVEs, such as CISA's KEV catalog; they are put first
    #[arg(long, value_name = "FILE")]
    kev: Option<PathBuf>,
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
    let feed = args.feed.feed()?;
    let (footprint, files) = args.sandboxes.load_named(&args.files)?;
    let kernel = args.feed.kernel(&footprint)?;
    let (mut feed, ids) = (Feed::read(feed)?, args.id.iter().cloned().collect());
    args.kev.iter().try_for_each(|path| feed.mark_exploited(path))?;
    let triage = kernel.triage(&footprint, &feed, &ids, &files)?;
    if matches!(args.format, Format::Json | Format::Openvex) {
        triage.staleness().iter().for_each(|why| log::warn!("{why}"));
    }
    match args.format {
        Format::Text => print_report(&triage.document(false)),
        Format::Markdown => print(&triage.document(true).markdown()),
        Format::Html => print(&triage.document(true).html()),
        Format::Json => print_json(&triage.json()),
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
