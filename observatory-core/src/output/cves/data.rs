//! The answer of `cves` as JSON, and as OpenVEX.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use strum::VariantArray;

use super::report::{id_verdict, staleness};
use crate::{
    analysis::cves::{Finding, KernelVersion, OpenCve, SandboxTriage, Tier, Triage, one_kernel},
    model::{RunId, SandboxId, phrase::some_of, text::Text},
    output::exposure::describe,
};

#[derive(Serialize)]
struct Entry<'a> {
    id: &'a Text,
    sandbox: SandboxId,
    run: &'a RunId,
    #[serde(flatten)]
    finding: &'a Finding,
    fixed_in: Option<KernelVersion>,
    fixed_in_mainline: Option<KernelVersion>,
    score: Option<f64>,
    title: &'a Text,
    files: &'a [Text],
}

#[derive(Serialize)]
struct Document<'a> {
    format: u32,
    feed: Value,
    kernel: Value,
    upper_bound: bool,
    distribution_fixes: Value,
    sandboxes: Vec<Value>,
    asked: Vec<Value>,
    cves: Vec<Entry<'a>>,
}

pub fn json(triage: &Triage) -> serde_json::Result<String> {
    let (inputs, run) = (&triage.inputs, one_kernel(triage.inputs.footprint).ok());
    let mut cves = Vec::new();
    for (at, OpenCve { cve, .. }) in triage.open.iter().enumerate() {
        cves.extend(triage.sandboxes.iter().map(|sandbox| Entry {
            id: &cve.id,
            sandbox: sandbox.reach.sandbox.id,
            run: &sandbox.reach.sandbox.run.header.run,
            finding: &sandbox.findings[at],
            fixed_in: cve.fix_for(inputs.version),
            fixed_in_mainline: cve.mainline_fix(),
            score: cve.score,
            title: &cve.title,
            files: &cve.files,
        }));
    }
    let backported = Vec::from_iter(triage.backported.iter().map(|cve| &cve.id));
    let asked = inputs.ids.iter().map(|id| {
        let (status, why) = id_verdict(triage, id);
        json!({"id": id, "status": status, "why": why})
    });
    let document = Document {
        format: 1,
        feed: json!({
            "stale": triage.is_stale(),
            "last_fix": triage.last_fix(),
            "records": inputs.feed.cves.len(),
            "rejected": inputs.feed.rejected,
            "broken": inputs.feed.broken,
            "of_other_cnas": inputs.feed.foreign,
        }),
        kernel: json!({
            "version": inputs.version,
            "release": run.map(|run| &run.header.host.kernel),
            "build_id": run.and_then(|run| run.kernel.as_ref()?.build_id.as_ref()),
            "open": triage.open.len(),
            "mapped": inputs.map.is_some(),
        }),
        upper_bound: inputs.fixes.is_none(),
        distribution_fixes: json!(
            inputs.fixes.map(|it| json!({"source": it.source, "fixed": backported}))
        ),
        sandboxes: triage.sandboxes.iter().map(summary).collect(),
        asked: asked.collect(),
        cves,
    };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}

fn summary(sandbox: &SandboxTriage) -> Value {
    let count = |&tier| (tier, sandbox.findings.iter().filter(|it| it.tier == tier).count());
    let closing = |(fix, closes): &(_, usize)| {
        let mut entry = json!(fix);
        entry["closes"] = (*closes).into();
        entry
    };
    let mut entry = describe(&sandbox.reach);
    entry["tiers"] = json!(BTreeMap::from_iter(Tier::VARIANTS.iter().map(count)));
    entry["traced"] = sandbox.is_traced.into();
    entry["close_with"] = sandbox.closings.iter().map(closing).collect();
    entry
}

/// The product is the kernel. A gate holds for one sandbox only, and a function that was not entered
/// may be entered tomorrow, so neither ever makes a CVE `not_affected`.
pub fn openvex(triage: &Triage) -> serde_json::Result<String> {
    let version = triage.inputs.version;
    let products = json!([{"@id": format!("pkg:generic/linux@{version}")}]);
    let statement = |id: &Text, status: &str, key: &str, text: String| json!({"vulnerability": {"name": id}, "products": products, "status": status, key: text});
    let mut statements = Vec::new();
    for (at, OpenCve { cve, is_proven_absent }) in triage.open.iter().enumerate() {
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
                let action =
                    "This branch has no fix yet. Keep its gate closed, or move to a later branch.";
                statement(&cve.id, "affected", "action_statement", action.into())
            }
        };
        let tiers = triage.sandboxes.iter().map(|sandbox| {
            let Finding { tier, why, .. } = &sandbox.findings[at];
            format!("sandbox {}: {tier} ({why})", sandbox.reach.sandbox.label())
        });
        entry["status_notes"] =
            (staleness(triage).map(|it| it + " ").unwrap_or_default() + &some_of(tiers, 8)).into();
        statements.push(entry);
    }
    let notes = || "The distribution lists it as fixed.".to_owned();
    statements.extend(
        triage.backported.iter().map(|cve| statement(&cve.id, "fixed", "status_notes", notes())),
    );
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
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}
