//! The answer of `cves` for people.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use observatory_support::{
    document::{Align, Block, Cell, Document, Table},
    phrase::{join, number, plural, shorten, some_of},
};
use strum::VariantArray;

use crate::{
    analysis::cves::{Cve, Finding, SandboxTriage, Tier, Triage},
    model::Text,
};

/// The most sandboxes that stand side by side in one table.
const COLUMNS: usize = 5;
const LISTED_GATES: usize = 14;
const LISTED_CHANGES: usize = 6;
const LISTED_CVES: usize = 10;

/// Sandboxes with the same answers, under one name.
type Group<'a> = (String, &'a SandboxTriage<'a>);

fn titled(
    title: impl Into<String>,
    columns: impl IntoIterator<Item = (impl ToString, Align)>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Document {
    let mut table = Table::new(columns).indented(2);
    rows.into_iter().for_each(|row| table.row(row));
    Document::from_iter([Block::Heading(title.into()), Block::Table(table)])
}

impl Triage<'_> {
    /// Why the feed is stale, if it is.
    pub fn staleness(&self) -> Option<String> {
        let why = match self.fix_before_kernel() {
            Some(last) => format!(
                "it is older than the kernel. Its last fix is in {last}, and the kernel is {}",
                self.inputs.version
            ),
            None => format!(
                "its newest records are from about {}",
                self.outdated_since()?.strftime("%B %Y")
            ),
        };
        Some(format!(
            "The feed is stale: {why}. It lacks newer CVEs, and calls some open that are fixed by now. Get a \
             newer feed."
        ))
    }
}

/// What became of a CVE that was asked for: a word for programs, and a sentence.
pub(super) fn id_verdict(triage: &Triage, id: &Text) -> (&'static str, String) {
    let (feed, version) = (triage.inputs.feed, triage.inputs.version);
    let is_it = |cve: &&Cve| cve.id == *id;
    if let Some(cve) = triage.open.iter().map(|open| open.cve).find(is_it) {
        ("open", format!("{id} is open in Linux {version}: {}.", remedy(cve, triage)))
    } else if let Some(fixes) = triage.inputs.fixes.filter(|_| triage.backported.iter().any(is_it))
    {
        ("fixed", format!("{id} is fixed in this kernel, by {}.", fixes.source))
    } else if feed.cves.iter().any(|cve| is_it(&cve)) {
        (
            "not_open",
            format!(
                "{id} is not open in Linux {version}: that has the fix, or never had the fault."
            ),
        )
    } else if feed.rejected.contains(id) {
        (
            "rejected",
            format!(
                "{id} was rejected in this feed. If another CNA gave out the id, it may still stand."
            ),
        )
    } else {
        let why = "is not among this feed's usable kernel records, so nothing is known of it";
        ("unknown", format!("{id} {why}. It may be newer than the feed, or another CNA's."))
    }
}

fn remedy(cve: &Cve, triage: &Triage) -> String {
    match (cve.fix_for(triage.inputs.version), cve.mainline_fix()) {
        (Some(fix), _) => format!("update to {fix}"),
        (None, Some(fix)) => format!("no fix on this branch yet, only in {fix}"),
        (None, None) => "no fix yet".to_owned(),
    }
}

fn count(n: usize) -> String {
    number(n as u64)
}

impl Triage<'_> {
    /// What `cves` prints. Unless it is to be `whole`, it lists only the first few CVEs.
    pub fn document(&self, whole: bool) -> Document {
        let groups = groups(self);
        let mut parts = Vec::from_iter(self.staleness().map(|it| Block::Lead(it).into()));
        if self.inputs.ids.is_empty() {
            parts.push(Block::Lead(headline(self, &groups)).into());
            if !self.open.is_empty() {
                parts.extend(
                    groups.chunks(COLUMNS).flat_map(|groups| [tiers(groups), gates(groups)]),
                );
                parts.extend(groups.iter().filter_map(changes));
                parts.extend(if whole { all_cves(self, &groups) } else { closest(self) });
            }
        }
        for id in self.inputs.ids {
            parts.push(Block::Lead(id_verdict(self, id).1).into());
            parts.extend(
                self.open
                    .iter()
                    .position(|open| open.cve.id == *id)
                    .map(|at| one(self, &groups, at)),
            );
        }
        parts.extend(notes(self).map(Document::paragraph));
        Document::of_parts(parts)
    }
}

fn groups<'a>(triage: &'a Triage) -> Vec<Group<'a>> {
    let files = triage.inputs.files;
    let file = |it: &SandboxTriage| {
        files
            .get(&it.reach.sandbox.run.header.run)
            .filter(|_| files.values().any(|file| Some(file) != files.values().next()))
    };
    let labels =
        BTreeSet::from_iter(triage.sandboxes.iter().map(|it| (file(it), it.reach.sandbox.label())));
    // Every recording counts its sandboxes from 1, so a number is shown only where it tells them apart.
    let mut bearers = BTreeMap::<_, usize>::new();
    for (file, label) in &labels {
        [None, Some(label.name())]
            .into_iter()
            .for_each(|name| *bearers.entry((*file, name)).or_default() += 1);
    }
    let name = |sandbox: &SandboxTriage| {
        let (file, label) = (file(sandbox), sandbox.reach.sandbox.label());
        let own = if bearers[&(file, Some(label.name()))] == 1 {
            label.name().to_owned()
        } else {
            label.to_string()
        };
        match file {
            Some(file) if bearers[&(Some(file), None)] == 1 => file.to_string(),
            Some(file) => format!("{file}: {own}"),
            None => own,
        }
    };
    let mut groups: Vec<(Vec<String>, &SandboxTriage)> = Vec::new();
    for sandbox in &triage.sandboxes {
        let is_alike = |other: &SandboxTriage| {
            (file(other), other.reach.sandbox.runtime())
                == (file(sandbox), sandbox.reach.sandbox.runtime())
                && (&other.findings, &other.closings) == (&sandbox.findings, &sandbox.closings)
        };
        let label = name(sandbox);
        match groups.iter_mut().find(|(_, other)| is_alike(other)) {
            Some((labels, _)) if labels.contains(&label) => {}
            Some((labels, _)) => labels.push(label),
            None => groups.push((vec![label], sandbox)),
        }
    }
    groups.into_iter().map(|(labels, sandbox)| (some_of(labels, 1), sandbox)).collect()
}

fn headline(triage: &Triage, groups: &[Group]) -> String {
    let (version, open) = (triage.inputs.version, triage.open.len());
    let fixable = triage.open.iter().filter_map(|open| open.cve.fix_for(version));
    let update = fixable
        .clone()
        .max()
        .map(|last| format!(" Updating to {last} fixes {}.", count(fixable.count())));
    let within = groups.iter().map(|(name, sandbox)| {
        let with =
            |test: fn(&Finding) -> bool| sandbox.findings.iter().filter(|it| test(it)).count();
        let more = [
            (with(|it| it.tier.is_within_reach() && it.after_takeover), "after a takeover"),
            (with(|it| it.tier == Tier::Unknown), "unknown"),
        ];
        let more = more
            .iter()
            .filter(|(n, _)| *n > 0)
            .map(|(n, what)| format!("{} more {what}", count(*n)));
        let direct = count(with(|it| it.tier.is_within_reach() && !it.after_takeover));
        match join(more, ", ").as_str() {
            "" => format!("{direct} of sandbox {name}"),
            more => format!("{direct} of sandbox {name} ({more})"),
        }
    });
    let exploited =
        ranked(triage).into_iter().filter(|it| it.is_within_reach() && it.cve.is_exploited);
    let exploited = Some(some_of(exploited.map(|it| &it.cve.id), 5)).filter(|ids| !ids.is_empty());
    let exploited =
        join(exploited.map(|ids| format!(" Known to be exploited, and within reach: {ids}.")), "");
    let bound = if triage.inputs.fixes.is_none() { "at most " } else { "" };
    let within = if open == 0 {
        String::new()
    } else {
        format!(" Within reach: {}.", some_of(within, COLUMNS))
    };
    format!(
        "Linux {version} has {bound}{}.{}{within}{exploited}",
        plural(open, "open CVE"),
        update.unwrap_or_default()
    )
}

fn side_by_side(title: &str, first: &str, groups: &[Group], rows: Vec<Vec<String>>) -> Document {
    let names = groups.iter().map(|(name, _)| (shorten(name, 22), Align::Right));
    let columns = [(first.to_owned(), Align::Left)].into_iter().chain(names);
    titled(title, columns, rows)
}

fn tiers(groups: &[Group]) -> Document {
    let row = |name: &str, test: &dyn Fn(&Finding) -> bool| {
        let cells = groups.iter().map(|(_, sandbox)| match name {
            "entered" if !sandbox.is_traced => "not traced".to_owned(),
            _ => count(sandbox.findings.iter().filter(|it| test(it)).count()),
        });
        Vec::from_iter([name.to_owned()].into_iter().chain(cells))
    };
    let is_distant = |it: &Finding| it.after_takeover && it.tier.is_within_reach();
    let mut rows = Vec::new();
    for &tier in Tier::VARIANTS {
        rows.push(row(tier.into(), &|it| it.tier == tier));
        if tier == Tier::Loadable && groups.iter().any(|(_, it)| it.findings.iter().any(is_distant))
        {
            rows.push(row("(of these, after takeover)", &is_distant));
        }
    }
    side_by_side("Open CVEs, by how close each sandbox can get to them", "tier", groups, rows)
}

fn gates(groups: &[Group]) -> Document {
    let mut gates = BTreeMap::<&str, Vec<[usize; 2]>>::new();
    for (column, (_, sandbox)) in groups.iter().enumerate() {
        for finding in sandbox.findings.iter().filter(|it| it.tier != Tier::NotBuilt) {
            let cells = gates
                .entry(finding.gate.unwrap_or("(no gate)"))
                .or_insert_with(|| vec![[0; 2]; groups.len()]);
            cells[column][0] += usize::from(finding.tier.is_within_reach());
            cells[column][1] += 1;
        }
    }
    let mut gates = Vec::from_iter(gates);
    gates.sort_by_key(|(_, cells)| Reverse(cells.iter().max().copied()));
    let rest = gates.split_off(gates.len().min(LISTED_GATES));
    let sum =
        |column: usize| [0, 1].map(|at| rest.iter().map(|(_, cells)| cells[column][at]).sum());
    gates.extend((!rest.is_empty()).then(|| ("(the rest)", (0..groups.len()).map(sum).collect())));
    let row = |(gate, cells): (&str, Vec<[usize; 2]>)| {
        let cells =
            cells.into_iter().map(|[within, all]| format!("{} of {}", count(within), count(all)));
        [gate.to_owned()].into_iter().chain(cells).collect()
    };
    side_by_side(
        "By gate: how many are within reach",
        "gate",
        groups,
        gates.into_iter().map(row).collect(),
    )
}

fn changes((name, sandbox): &Group) -> Option<Document> {
    let rows = sandbox
        .closings
        .iter()
        .take(LISTED_CHANGES)
        .map(|(fix, n)| vec![count(*n), fix.to_string()]);
    let title = format!("Changes that take CVEs out of reach of sandbox {name}");
    let columns = [("CVEs", Align::Right), ("change", Align::Left)];
    (!sandbox.closings.is_empty()).then(|| titled(title, columns, rows))
}

/// An open CVE, with its finding in the sandbox that is closest to it.
struct Ranked<'a> {
    /// Its place among the open CVEs.
    at: usize,
    cve: &'a Cve,
    finding: &'a Finding,
}

impl Ranked<'_> {
    fn is_within_reach(&self) -> bool {
        self.finding.tier.is_within_reach()
    }

    fn id(&self) -> Cell {
        let Cve { id, is_exploited, .. } = self.cve;
        let more = Vec::from_iter(is_exploited.then(|| "known exploited".to_owned()));
        Cell {
            more,
            source: Some(format!("https://www.cve.org/CVERecord?id={id}")),
            ..Cell::new(id)
        }
    }

    fn score_and_fix(&self, triage: &Triage) -> [Cell; 2] {
        let fix = match (self.cve.fix_for(triage.inputs.version), self.cve.mainline_fix()) {
            (Some(fix), _) => fix.to_string(),
            (None, Some(mainline)) => format!("only in {mainline}"),
            (None, None) => "none yet".into(),
        };
        [join(self.cve.score.map(|score| format!("{score:.1}")), "").into(), fix.into()]
    }
}

fn tier_in_words(Finding { tier, after_takeover, .. }: &Finding) -> String {
    format!("{tier}{}", if *after_takeover { " after takeover" } else { "" })
}

/// Those within reach first, and of them the exploited, the closest, and then the gravest.
fn ranked<'a>(triage: &'a Triage) -> Vec<Ranked<'a>> {
    let distance = |it: &Finding| (!it.tier.is_within_reach(), it.after_takeover, it.tier);
    let mut all = Vec::from_iter(triage.open.iter().enumerate().filter_map(|(at, open)| {
        let findings = triage.sandboxes.iter().map(|sandbox| &sandbox.findings[at]);
        Some(Ranked { at, cve: open.cve, finding: findings.min_by_key(|it| distance(it))? })
    }));
    let key = |it: &Ranked| (!it.is_within_reach(), !it.cve.is_exploited, distance(it.finding));
    let score = |it: &Ranked| it.cve.score.unwrap_or(0.0);
    all.sort_by(|a, b| key(a).cmp(&key(b)).then(score(b).total_cmp(&score(a))));
    all
}

fn closest(triage: &Triage) -> Option<Document> {
    let mut ranked = ranked(triage);
    ranked.retain(Ranked::is_within_reach);
    let title = match ranked.len() {
        0 => return None,
        1..=LISTED_CVES => "Within reach, by tier and score".to_owned(),
        all => format!(
            "The first {LISTED_CVES} of {}, by tier and score (any other --format has all)",
            count(all)
        ),
    };
    let row = |it: &Ranked| {
        let [score, fix] = it.score_and_fix(triage);
        vec![
            it.id(),
            tier_in_words(it.finding).into(),
            score,
            fix,
            shorten(&it.cve.title, 52).into(),
        ]
    };
    let table = Table::of(
        ["CVE", "tier", "score", "fix", "title"],
        ranked.iter().take(LISTED_CVES).map(row),
    );
    Some(Document::of_table(title, table.indented(2)))
}

/// Every open CVE, with its tier in the first few kinds of sandbox.
fn all_cves(triage: &Triage, groups: &[Group]) -> Option<Document> {
    let groups = if groups.len() > COLUMNS { &[] } else { groups };
    let row = |it: &Ranked| {
        let findings = groups.iter().map(|(_, sandbox)| &sandbox.findings[it.at]);
        let tiers = findings
            .chain(groups.is_empty().then_some(it.finding))
            .map(|it| tier_in_words(it).into());
        let what = Cell { note: Some(it.finding.why.to_string()), ..Cell::new(&it.cve.title) };
        let rest =
            [it.finding.gate.unwrap_or("none").into()].into_iter().chain(it.score_and_fix(triage));
        [it.id()].into_iter().chain(tiers).chain(rest).chain([what]).collect()
    };
    let names = groups
        .iter()
        .map(|(name, _)| name.as_str())
        .chain(groups.is_empty().then_some("closest tier"));
    let headings =
        ["CVE"].into_iter().chain(names).chain(["gate", "score", "fix", "what, and why"]);
    let table = Table::of(headings, ranked(triage).iter().map(row));
    Some(Document::from_iter([
        Block::Heading("Every open CVE, the most pressing first".into()),
        Block::Prose(table),
    ]))
}

fn one(triage: &Triage, groups: &[Group], at: usize) -> Document {
    let cve = triage.open[at].cve;
    let mut rows = Vec::new();
    for (name, sandbox) in groups {
        let finding @ Finding { gate, why, .. } = &sandbox.findings[at];
        let tier = tier_in_words(finding);
        rows.push(vec![name.clone(), tier, gate.unwrap_or("none").to_owned(), why.to_string()]);
        // With one CVE, each of these closes that one.
        for (fix, _) in sandbox.closings.iter().filter(|_| triage.open.len() == 1) {
            rows.push(vec![String::new(), String::new(), "to close it".into(), fix.to_string()]);
        }
    }
    let score = cve.score.map(|score| format!("; CVSS {score:.1}")).unwrap_or_default();
    let exploited = if cve.is_exploited { "; known to be exploited" } else { "" };
    let title = format!("{} ({}{score}{exploited})", cve.title, some_of(&cve.files, 3));
    titled(title, ["sandbox", "tier", "gate", "why"].map(|it| (it, Align::Left)), rows)
}

fn notes(triage: &Triage) -> Option<String> {
    let inputs = &triage.inputs;
    let any = |test: fn(&SandboxTriage) -> bool| triage.sandboxes.iter().any(test);
    let fixes = match inputs.fixes {
        Some(fixes) => format!("Left out: {} that {} lists as fixed.", plural(triage.backported.len(), "CVE"), fixes.source),
        None => "These figures are an upper bound: they go by the upstream version, and your distribution \
                 may have fixed more. Give its changelog with --fixes."
            .to_owned(),
    };
    let entered = match inputs.map {
        None => "A map from `observatory kernel-map` (--map) rules out code that is not built.",
        Some(_) if any(|it| !it.is_traced) => {
            "To see whose code has run (\"entered\"), record with --kfuncs."
        }
        Some(_) if any(|it| !it.is_trace_whole) => {
            "The trace has gaps, so more may have been entered."
        }
        Some(_) => "A CVE that was not entered can still be reached.",
    };
    let takeover = any(|it| it.findings.iter().any(|it| it.after_takeover)).then_some(
        "\"After takeover\": the guest would first have to take over the sentry or the VMM.",
    );
    let broken = Some(inputs.feed.broken_count).filter(|&broken| broken > 0);
    let broken = broken.map(|n| {
        format!("{} of the feed could not be read, and may hide more.", plural(n, "file"))
    });
    // The advice is about open CVEs, and means nothing beside one that is fixed or unknown.
    let is_moot = !inputs.ids.is_empty() && triage.open.is_empty();
    let [fixes, entered] = [fixes.as_str(), entered].map(|it| (!is_moot).then_some(it));
    let sentences = [fixes, broken.as_deref(), entered, takeover];
    Some(join(sentences.into_iter().flatten(), " ")).filter(|text| !text.is_empty())
}
