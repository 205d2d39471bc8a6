//! An [`Assessment`] in words, shared by `advisories` and the study's report.

use observatory_support::{
    document::{Align, Block, Document, Table},
    phrase::{join, plural},
};

use crate::{AdvisoryStatus, Assessment, Edition, HISTORY_MONTHS, Origin, osv::Import};

pub fn days(count: i64) -> String {
    let sign = if count < 0 { "-" } else { "" };
    format!("{sign}{}", plural(count.unsigned_abs(), "day"))
}

pub fn advisories(count: usize) -> String {
    format!("{count} {}", if count == 1 { "advisory" } else { "advisories" })
}

/// `runc 1.2.6 (pinned)`.
pub fn subject(assessment: &Assessment) -> String {
    match (&assessment.version, assessment.version_from) {
        (Some(version), Some(Origin::Given) | None) => format!("{} {version}", assessment.engine),
        (Some(version), Some(origin)) => format!("{} {version} ({origin})", assessment.engine),
        (None, _) => format!("{} (version unknown)", assessment.engine),
    }
}

pub fn history(assessment: &Assessment) -> String {
    let history = &assessment.history;
    let classes = history.by_class.iter().filter(|(_, count)| **count > 0);
    match history.total {
        _ if assessment.unmeasured => {
            "unmeasured: no advisories and no fuzzer, which is not the same as safe".to_owned()
        }
        0 => format!("none in {HISTORY_MONTHS} months"),
        total => format!(
            "{total} in {HISTORY_MONTHS} months: {}",
            join(classes.map(|(class, count)| format!("{count} {class}")), ", ")
        ),
    }
}

pub fn upstream(assessment: &Assessment) -> String {
    let upstream = &assessment.upstream;
    let Some(median) = upstream.median_lag_days else {
        return "unmeasured: no advisory with a dated fix".to_owned();
    };
    let kinds = [
        (upstream.fixed_first, "fixed before disclosure"),
        (upstream.coordinated, "on the day"),
        (upstream.fixed_later, "later"),
        (upstream.unknown, "undated"),
    ];
    let kinds = kinds.iter().filter(|(count, _)| *count > 0);
    let kinds = join(kinds.map(|(count, kind)| format!("{count} {kind}")), ", ");
    format!("median {} from disclosure to fix ({kinds})", days(median))
}

/// How old the judged version is, and how far behind.
pub fn age(assessment: &Assessment) -> String {
    let pin = assessment.pin.as_ref().map(|pin| {
        let through = pin.pin.through.as_ref().map(|through| format!(" through {through}"));
        format!("pinned for {}{}", days(pin.age_days), through.unwrap_or_default())
    });
    let Some(downstream) = &assessment.downstream else {
        return pin.unwrap_or_else(|| "unmeasured: the version is unknown".to_owned());
    };
    let age = downstream.age_days.filter(|age| *age >= 0);
    let behind = match (downstream.releases_behind, downstream.behind_at_least) {
        (0, _) => "no later release is known".to_owned(),
        (count, true) => format!("at least {} behind", plural(count, "release")),
        (count, false) => format!("{} behind", plural(count, "release")),
    };
    let age = age.map(|age| format!("released {} before", days(age)));
    join(pin.into_iter().chain(age).chain([behind]), "; ")
}

pub fn open(assessment: &Assessment) -> String {
    let unknown = assessment.downstream.as_ref().map(|it| it.unknown).filter(|&count| count > 0);
    let unknown = unknown.map(|count| format!("unknown for {}", advisories(count)));
    let too_old = assessment
        .predates_catalog
        .then(|| format!("there may be more: the catalog starts at {}", assessment.covered_from));
    let known = known_open(assessment, unknown.is_some() || too_old.is_some());
    join([Some(known), unknown, too_old].into_iter().flatten(), "; ")
}

fn known_open(assessment: &Assessment, may_be_more: bool) -> String {
    match &assessment.downstream {
        None => "unmeasured: the version is unknown".to_owned(),
        Some(_) if assessment.unmeasured => "none published".to_owned(),
        Some(downstream) if downstream.open == 0 && may_be_more => "none known".to_owned(),
        Some(downstream) if downstream.open == 0 => "none".to_owned(),
        Some(downstream) => {
            let upstream = if downstream.modified_build { " (affected upstream)" } else { "" };
            let longest = downstream.longest_open_days.map(days);
            let longest =
                longest.map(|days| format!(", the oldest for {days}")).unwrap_or_default();
            format!("{}{upstream}{longest}", advisories(downstream.open))
        }
    }
}

pub fn fuzzing(assessment: &Assessment) -> String {
    let fuzzing = &assessment.fuzzing;
    let parts = [
        fuzzing.continuous.as_deref().unwrap_or("no continuous public fuzzer"),
        fuzzing.harnesses.as_deref().unwrap_or("no harness in the tree"),
    ];
    let credited =
        format!("{} credited to a fuzzer", advisories(assessment.history.found_by_fuzzer));
    join(parts.into_iter().chain(fuzzing.proofs.as_deref()).chain([&*credited]), "; ")
}

pub fn status(status: &AdvisoryStatus) -> &'static str {
    match status.affected {
        None => "unknown",
        Some(false) => "not affected",
        Some(true) if status.backported => "backported",
        Some(true) if status.presumed => "presumed open",
        Some(true) => "open",
    }
}

/// The release that closes it for this version, or else all that do.
pub fn fix(status: &AdvisoryStatus) -> String {
    match &status.fix {
        Some(fix) => fix.to_string(),
        None if status.affected == Some(true) || status.advisory.fixed.is_empty() => {
            "none yet".to_owned()
        }
        None => join(&status.advisory.fixed, ", "),
    }
}

/// The summary, with every mark that weakens it.
pub fn particulars(status: &AdvisoryStatus) -> String {
    let advisory = &status.advisory;
    let marked =
        |mark, facts: &[_]| (!facts.is_empty()).then(|| format!("{mark}: {}.", join(facts, "; ")));
    let parts = [
        Some(advisory.summary.to_string()),
        advisory.needs.as_ref().map(|needs| format!("Needs {needs}.")),
        advisory.note.as_ref().map(ToString::to_string),
        marked("Second-hand", &advisory.second_hand),
        marked("Unknown", &advisory.unknown),
    ];
    join(parts.into_iter().flatten(), " ")
}

pub fn edition(edition: &Edition) -> String {
    let Edition { date, classes, coverage } = edition;
    format!("Catalog of {date}; its impact classes are {classes}. {coverage}")
}

/// What `advisories` prints. `product` is the one that ships this version.
pub fn document(assessment: &Assessment, product: Option<&str>, catalog: &Edition) -> Document {
    let mut figures = Table::labelled().indented(2);
    figures.row(["open", &open(assessment)]);
    figures.row(["age", &age(assessment)]);
    figures.row(["history", &history(assessment)]);
    figures.row(["upstream", &upstream(assessment)]);
    figures.row(["fuzzing", &fuzzing(assessment)]);
    let product = product.map(|name| format!("{name}: ")).unwrap_or_default();
    let title = format!("{product}{} as of {}", subject(assessment), assessment.as_of);

    let words = ["advisory", "published", "class", "status", "fix"].map(|name| (name, Align::Left));
    let mut list = Table::new(words.into_iter().chain([("time to fix", Align::Right)]));
    let mut details = Table::labelled().indented(2);
    for status in &assessment.advisories {
        let advisory = &status.advisory;
        list.row([
            advisory.id.to_string(),
            advisory.published.map_or("unknown".into(), |day| day.to_string()),
            advisory.class.to_string(),
            self::status(status).to_owned(),
            fix(status),
            status.lag_days.map_or("unknown".into(), days),
        ]);
        if status.affected != Some(false) {
            details.row([&*advisory.id, &particulars(status)]);
        }
    }
    for excluded in &assessment.excluded {
        details.row([join(excluded.ids.first(), ""), format!("Not counted. {}", excluded.why)]);
    }
    let start = format!(
        "Advisories of {} are covered from {}.",
        assessment.engine, assessment.covered_from
    );
    let notes = assessment.notes.iter().map(ToString::to_string);
    let notes = notes.chain([format!("{} {start}", edition(catalog))]).map(Block::Paragraph);
    Document::of_parts([
        Block::Lead(title).into(),
        figures.into(),
        list.into(),
        details.into(),
        notes.collect(),
    ])
}

pub fn import(import: &Import) -> String {
    let Import { added, merged, dropped, unrelated, broken, .. } = import;
    format!(
        "OSV records: {added} new, {merged} known, {dropped} withdrawn, {unrelated} about other \
         packages, {} broken.",
        broken.len()
    )
}
