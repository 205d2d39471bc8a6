//! Which of the kernel's open CVEs each sandbox can reach. See docs/cves.md.
//!
//! A `feed` of `record`s says which are open in a `version`, less a distribution's `fixes`. Each names
//! source files, `paths` gives each file its gate, and `tier` asks the sandbox's exposure about that.

mod entered;
mod error;
mod feed;
mod fixes;
mod paths;
mod record;
#[cfg(test)]
mod tests;
mod tier;
mod version;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use tier::{Judge, SourceFile};

use super::{
    compare::{Comparison, CveChanges},
    coverage::Coverage,
    exposure::{Alike, Fix, Interface, Reach},
};
use crate::{
    files::kernel_map::KernelMap,
    footprint::{Footprint, Run},
    model::{Phase, RunId, Surface, Text},
};

pub(crate) use entered::Entered;
pub use error::CveError;
pub use feed::Feed;
pub use fixes::DistributionFixes;
pub(crate) use record::Cve;
pub use tier::Tier;
pub(crate) use tier::{Finding, Ground, Grounds};
pub use version::KernelVersion;

/// A feed's date is a guess that may be a few weeks early.
const MAX_FEED_AGE: SignedDuration = SignedDuration::from_hours(60 * 24);

/// What to judge, and by what.
pub struct Inputs<'a> {
    /// Recordings of one kernel.
    pub footprint: &'a Footprint,
    /// That kernel's upstream version.
    pub version: KernelVersion,
    /// The CVE records.
    pub feed: &'a Feed,
    /// Without them, the number of open CVEs is only an upper bound.
    pub fixes: Option<&'a DistributionFixes>,
    /// Tells which source files are built, and which were entered.
    pub map: Option<&'a KernelMap>,
    /// Only these CVEs. With none, all.
    pub ids: &'a BTreeSet<Text>,
    /// The file of each run, by which its sandboxes are named. It may be empty.
    pub files: &'a BTreeMap<RunId, Text>,
}

/// The kernel's open CVEs, and how near each sandbox is to each.
pub struct Triage<'a> {
    pub(crate) inputs: Inputs<'a>,
    pub(crate) open: Vec<OpenCve<'a>>,
    /// Open by the upstream version, but in the distribution's list of fixes.
    pub(crate) backported: Vec<&'a Cve>,
    pub(crate) sandboxes: Vec<SandboxTriage<'a>>,
}

pub(crate) struct OpenCve<'a> {
    pub cve: &'a Cve,
    /// Whether the map proves that none of its files is built.
    pub is_proven_absent: bool,
}

pub(crate) struct SandboxTriage<'a> {
    pub reach: Reach<'a>,
    /// Whether `entered` could be seen at all, and whether in full.
    pub is_traced: bool,
    pub is_trace_whole: bool,
    /// One for each open CVE, in their order. Sandboxes with the same findings share them.
    pub findings: Arc<[Finding]>,
    /// Each change that takes CVEs out of reach, with their number, the most first.
    pub closings: Vec<(Fix, usize)>,
}

impl Footprint {
    /// A run that speaks for the kernel of all. It fails if they were recorded on different kernels.
    pub fn one_kernel(&self) -> Result<&Run, CveError> {
        let first =
            self.runs().max_by_key(|run| run.kernel.is_some()).ok_or(CveError::NoSandbox)?;
        let build =
            |run: &Run| run.kernel.as_ref().map(|it| (it.version.clone(), it.build_id.clone()));
        for run in self.runs() {
            let (a, b) = (&first.header.host.kernel, &run.header.host.kernel);
            if a != b || build(run).is_some_and(|it| Some(it) != build(first)) {
                return Err(CveError::SeveralKernels(a.clone(), b.clone()));
            }
        }
        Ok(first)
    }
}

impl<'a> Triage<'a> {
    /// Fails unless the footprint has a sandbox, and it and the map are of one kernel.
    pub fn new(inputs: Inputs<'a>) -> Result<Self, CveError> {
        let run = inputs.footprint.one_kernel()?;
        if let Some(map) = inputs.map {
            map.check_kernel(&run.header.host, run.kernel.as_ref())?;
        }
        let mut open = inputs.feed.open_in(inputs.version);
        open.retain(|cve| inputs.ids.is_empty() || inputs.ids.contains(&cve.id));
        let is_backported = |cve: &&Cve| inputs.fixes.is_some_and(|it| it.ids.contains(&cve.id));
        let (backported, open): (Vec<_>, Vec<_>) = open.into_iter().partition(is_backported);

        let locate = |run: &Run| {
            Vec::from_iter(open.iter().map(|cve| SourceFile::all_of(cve, inputs.map, run)))
        };
        let (mut sandboxes, mut alike) = (Vec::new(), Alike::new());
        for run in inputs.footprint.runs() {
            // Each run has its own loaded modules.
            let files = locate(run);
            for reach in Reach::of_run(run) {
                let (findings, closings) = alike.get(&reach, || judge(&reach, &files, inputs.map));
                let (run, id) = (reach.sandbox.run, reach.sandbox.id);
                let is_traced = inputs.map.is_some() && run.observes(Surface::Kfunc);
                let is_trace_whole = Coverage::of_sandbox(run, id)
                    .has_all_rows(Surface::Kfunc, Some(Phase::Workload));
                sandboxes.push(SandboxTriage {
                    reach,
                    is_traced,
                    is_trace_whole,
                    findings,
                    closings,
                });
            }
        }
        if sandboxes.is_empty() {
            return Err(CveError::NoSandbox);
        }
        let file = |it: &Reach| inputs.files.get(&it.sandbox.run.header.run);
        sandboxes.sort_by_key(|it| (it.reach.sandbox.label(), file(&it.reach)));
        let is_absent = |files: &[SourceFile]| {
            !files.is_empty() && files.iter().all(SourceFile::is_proven_absent)
        };
        let open = open
            .iter()
            .zip(locate(run))
            .map(|(cve, files)| OpenCve { cve, is_proven_absent: is_absent(&files) });
        Ok(Self { open: open.collect(), backported, sandboxes, inputs })
    }

    pub(crate) fn last_fix(&self) -> Option<KernelVersion> {
        self.inputs.feed.last_fix(self.inputs.version)
    }

    /// The tier that is closest to any sandbox. `None` if no CVE is open.
    pub fn closest(&self) -> Option<Tier> {
        self.sandboxes.iter().flat_map(|it| it.findings.iter()).map(|it| it.tier).min()
    }

    /// The open CVEs that any guest can reach with no takeover, and those of which that is unknown.
    fn within_reach(&self) -> [BTreeSet<&Text>; 2] {
        let with = |test: fn(&Finding) -> bool| {
            let is_so = |at: &usize| self.sandboxes.iter().any(|it| test(&it.findings[*at]));
            (0..self.open.len()).filter(is_so).map(|at| &self.open[at].cve.id).collect()
        };
        [
            with(|it| it.tier.is_within_reach() && !it.after_takeover),
            with(|it| it.tier == Tier::Unknown),
        ]
    }

    /// Tells a `diff` which CVEs went out of reach between this and `after`, and which came within it.
    pub fn compare(&self, after: &Self, comparison: &mut Comparison) {
        let only_in = |one: &Self, other: &Self| {
            let ([within, _], others) = (one.within_reach(), other.within_reach());
            within
                .into_iter()
                .filter(|id| others.iter().all(|it| !it.contains(id)))
                .cloned()
                .collect()
        };
        comparison.cves = Some(CveChanges {
            out_of_reach: only_in(self, after),
            within_reach: only_in(after, self),
        });
    }

    /// Whether the feed is older than the kernel, or has not been updated for months.
    pub fn is_stale(&self) -> bool {
        self.fix_before_kernel().is_some() || self.outdated_since().is_some()
    }

    /// The feed's last fix, if the kernel is newer than that.
    pub(crate) fn fix_before_kernel(&self) -> Option<KernelVersion> {
        self.last_fix().filter(|&last| last < self.inputs.version)
    }

    /// The feed's date, if that is long ago. A kernel whose branch has ended never outgrows a feed.
    pub(crate) fn outdated_since(&self) -> Option<Date> {
        let today = Timestamp::now().to_zoned(TimeZone::UTC).date();
        self.inputs.feed.date().filter(|&date| today.duration_since(date) > MAX_FEED_AGE)
    }

    /// Those that were asked for by id, and that the feed has no record of.
    pub fn missing(&self) -> impl Iterator<Item = &Text> {
        let Inputs { feed, ids, .. } = &self.inputs;
        ids.iter()
            .filter(|id| !feed.rejected.contains(*id) && feed.cves.iter().all(|cve| cve.id != **id))
    }
}

/// The finding for each CVE's `files`, and the changes that would close some, with how many.
fn judge(
    reach: &Reach,
    files: &[Vec<SourceFile>],
    map: Option<&KernelMap>,
) -> (Arc<[Finding]>, Vec<(Fix, usize)>) {
    let entered = map.map(|map| entered::files(reach, map)).unwrap_or_default();
    let mut judge = Judge::new(reach, &entered, &[]);
    let findings = Vec::from_iter(files.iter().map(|files| judge.finding(files)));

    let can_close = |finding: &Finding| {
        finding.gate.is_some()
            && matches!(finding.tier, Tier::Open | Tier::Loadable | Tier::Unknown)
    };
    let closable = Vec::from_iter(files.iter().zip(&findings).filter(|(_, it)| can_close(it)));
    let gates: BTreeSet<_> = closable.iter().filter_map(|(_, finding)| finding.gate).collect();
    let mut closings: Vec<(Fix, usize)> = Vec::new();
    let nesting = gates.contains("kvm").then(|| reach.nesting_off());
    let fixes = gates.into_iter().flat_map(Interface::named).flat_map(|it| reach.fixes(it));
    for fix in nesting.into_iter().chain(fixes) {
        if closings.iter().all(|(known, _)| *known != fix) {
            let mut after = Judge::new(reach, &entered, &fix.changes);
            let closed = closable
                .iter()
                .filter(|(files, _)| after.finding(files).tier >= Tier::Gated)
                .count();
            closings.push((fix, closed));
        }
    }
    closings.retain(|(_, closed)| *closed > 0);
    closings.sort_by_key(|(_, closed)| std::cmp::Reverse(*closed));

    (findings.into(), closings)
}
