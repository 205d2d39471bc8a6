//! The answer of `cves` as JSON, and as OpenVEX.

use std::collections::{BTreeMap, BTreeSet};

use observatory_support::phrase::some_of;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use strum::VariantArray;

use super::report::id_verdict;
use crate::{
    analysis::{
        cves::{Finding, KernelVersion, OpenCve, SandboxTriage, Tier, Triage},
        exposure::Fix,
    },
    model::{RunId, SandboxId, Text},
    output::exposure::data::SandboxJson,
};

#[derive(JsonSchema, Serialize)]
struct CveJson<'a> {
    id: &'a Text,
    sandbox: SandboxId,
    run: &'a RunId,
    #[serde(flatten)]
    finding: &'a Finding,
    fixed_in: Option<KernelVersion>,
    fixed_in_mainline: Option<KernelVersion>,
    score: Option<f64>,
    known_exploited: bool,
    title: &'a Text,
    files: &'a [Text],
}

/// What `cves --format json` prints.
#[derive(JsonSchema, Serialize)]
pub(crate) struct CvesJson<'a> {
    format: u32,
    feed: FeedJson<'a>,
    kernel: KernelJson<'a>,
    upper_bound: bool,
    distribution_fixes: Option<FixesJson<'a>>,
    sandboxes: Vec<Summary<'a>>,
    asked: Vec<Asked<'a>>,
    #[schemars(with = "Vec<CveJson<'a>>")]
    cves: EachCve<'a>,
}

/// An entry for each CVE and sandbox. That can be millions, so each is made as it is written.
struct EachCve<'a>(&'a Triage<'a>);

impl Serialize for EachCve<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Triage { inputs, open, sandboxes, .. } = self.0;
        serializer.collect_seq(open.iter().enumerate().flat_map(|(at, OpenCve { cve, .. })| {
            let (fixed_in, fixed_in_mainline) = (cve.fix_for(inputs.version), cve.mainline_fix());
            sandboxes.iter().map(move |sandbox| CveJson {
                id: &cve.id,
                sandbox: sandbox.reach.sandbox.id,
                run: &sandbox.reach.sandbox.run.header.run,
                finding: &sandbox.findings[at],
                fixed_in,
                fixed_in_mainline,
                score: cve.score,
                known_exploited: cve.is_exploited,
                title: &cve.title,
                files: &cve.files,
            })
        }))
    }
}

#[derive(JsonSchema, Serialize)]
struct FeedJson<'a> {
    stale: bool,
    last_fix: Option<KernelVersion>,
    records: usize,
    rejected: &'a BTreeSet<Text>,
    broken: &'a [Text],
    of_other_cnas: usize,
}

#[derive(JsonSchema, Serialize)]
struct KernelJson<'a> {
    version: KernelVersion,
    release: Option<&'a Text>,
    build_id: Option<&'a Text>,
    open: usize,
    mapped: bool,
}

#[derive(JsonSchema, Serialize)]
struct FixesJson<'a> {
    source: &'a Text,
    fixed: Vec<&'a Text>,
}

#[derive(JsonSchema, Serialize)]
struct Asked<'a> {
    id: &'a Text,
    status: &'static str,
    why: String,
}

#[derive(JsonSchema, Serialize)]
struct Summary<'a> {
    #[serde(flatten)]
    sandbox: SandboxJson,
    tiers: BTreeMap<Tier, usize>,
    traced: bool,
    close_with: Vec<Closing<'a>>,
}

#[derive(JsonSchema, Serialize)]
struct Closing<'a> {
    #[serde(flatten)]
    fix: &'a Fix,
    closes: usize,
}

impl Triage<'_> {
    /// What `cves --format json` prints.
    pub fn json(&self) -> impl Serialize {
        let (inputs, run) = (&self.inputs, self.inputs.footprint.one_kernel().ok());
        let backported = Vec::from_iter(self.backported.iter().map(|cve| &cve.id));
        let asked = inputs.ids.iter().map(|id| {
            let (status, why) = id_verdict(self, id);
            Asked { id, status, why }
        });
        CvesJson {
            format: 1,
            feed: FeedJson {
                stale: self.is_stale(),
                last_fix: self.last_fix(),
                records: inputs.feed.cves.len(),
                rejected: &inputs.feed.rejected,
                broken: &inputs.feed.broken,
                of_other_cnas: inputs.feed.foreign,
            },
            kernel: KernelJson {
                version: inputs.version,
                release: run.map(|run| &run.header.host.kernel),
                build_id: run.and_then(|run| run.kernel.as_ref()?.build_id.as_ref()),
                open: self.open.len(),
                mapped: inputs.map.is_some(),
            },
            upper_bound: inputs.fixes.is_none(),
            distribution_fixes: inputs
                .fixes
                .map(|it| FixesJson { source: &it.source, fixed: backported }),
            sandboxes: self.sandboxes.iter().map(summary).collect(),
            asked: asked.collect(),
            cves: EachCve(self),
        }
    }

    /// `None` if there is nothing to state, since OpenVEX needs at least one statement.
    ///
    /// The product is the kernel. A gate holds for one sandbox only, and a function that was not entered
    /// may be entered tomorrow, so neither ever makes a CVE `not_affected`.
    pub fn openvex(&self) -> serde_json::Result<Option<String>> {
        let version = self.inputs.version;
        // What is left out of a build, or fixed by a distribution, holds for that build alone.
        let build = self
            .inputs
            .footprint
            .one_kernel()
            .map(|run| run.header.host.kernel.replace('+', "%2B"));
        let statement = |id: &Text, status: &str, key: &str, text: String| {
            let product = match &build {
                Ok(build) if status != "affected" => {
                    format!("pkg:generic/linux@{version}?release={build}")
                }
                _ => format!("pkg:generic/linux@{version}"),
            };
            json!({"vulnerability": {"name": id}, "products": [{"@id": product}], "status": status, key: text})
        };
        let staleness = self.staleness().map(|it| it + " ").unwrap_or_default();
        let mut statements = Vec::new();
        for (at, OpenCve { cve, is_proven_absent }) in self.open.iter().enumerate() {
            let mut entry = match (is_proven_absent, cve.fix_for(version)) {
                (true, _) => statement(
                    &cve.id,
                    "not_affected",
                    "justification",
                    "vulnerable_code_not_present".into(),
                ),
                (_, Some(fix)) => statement(
                    &cve.id,
                    "affected",
                    "action_statement",
                    format!("Update to Linux {fix} or later."),
                ),
                (_, None) => {
                    let action = "This branch has no fix yet. Keep its gate closed, or move to a later branch.";
                    statement(&cve.id, "affected", "action_statement", action.into())
                }
            };
            let tiers = self.sandboxes.iter().map(|sandbox| {
                // Only the first few are ever written.
                std::fmt::from_fn(move |f| {
                    let Finding { tier, why, .. } = &sandbox.findings[at];
                    write!(f, "sandbox {}: {tier} ({why})", sandbox.reach.sandbox.label())
                })
            });
            entry["status_notes"] = format!("{staleness}{}", some_of(tiers, 8)).into();
            statements.push(entry);
        }
        let notes = || "The distribution lists it as fixed.".to_owned();
        statements.extend(
            self.backported.iter().map(|cve| statement(&cve.id, "fixed", "status_notes", notes())),
        );
        if statements.is_empty() {
            return Ok(None);
        }
        let digest = crc32fast::hash(&serde_json::to_vec(&statements)?);
        let document = json!({
            "@context": "https://openvex.dev/ns/v0.2.0",
            "@id": format!("urn:observatory:vex:linux-{version}:{digest:08x}"),
            "author": "observatory",
            "tooling": concat!("observatory ", env!("CARGO_PKG_VERSION")),
            "timestamp": jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
            "version": 1,
            "statements": statements,
        });
        Ok(Some(serde_json::to_string_pretty(&document)? + "\n"))
    }
}

fn summary<'a>(sandbox: &'a SandboxTriage) -> Summary<'a> {
    let count = |&tier| (tier, sandbox.findings.iter().filter(|it| it.tier == tier).count());
    Summary {
        sandbox: SandboxJson::of(&sandbox.reach),
        tiers: Tier::VARIANTS.iter().map(count).collect(),
        traced: sandbox.is_traced,
        close_with: sandbox
            .closings
            .iter()
            .map(|(fix, closes)| Closing { fix, closes: *closes })
            .collect(),
    }
}
