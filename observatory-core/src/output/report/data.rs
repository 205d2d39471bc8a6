//! A footprint for programs: JSON and CSV. Their field names are a promise.

use std::collections::{BTreeMap, BTreeSet};

use observatory_support::phrase::join;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Column, Selection,
    ceiling::{self, RoleJson},
    denials::{self, DenialJson},
    reach::{self, InterfaceReach, SandboxReach},
    selection::group,
};
use crate::{
    analysis::{exposure::Risk, item::Item},
    footprint::{Footprint, RowStats, Run},
    model::{
        Gap, Host, Leak, Millis, Mode, Outcome, Primitive, Refusal, Row, RunId, Sandbox,
        StepResult, Surface, Text, Unobserved,
    },
    output::ReportError,
};

/// The version of the JSON that `show` prints. It is not that of the recording.
const FORMAT: u32 = 1;

/// A chosen row, with the number of runs in which its item appeared.
type Counted<'a> = (&'a Run, &'a RowStats, usize);

fn counted<'a>(footprint: &'a Footprint, selection: &Selection, by: &[Column]) -> Vec<Counted<'a>> {
    let item = |row: &Row| (Item::of(row), row.outcome == Outcome::Intercepted);
    let mut runs_with = BTreeMap::<_, usize>::new();
    for run in footprint.runs() {
        for item in run.rows().map(|(row, _)| item(row)).collect::<BTreeSet<_>>() {
            *runs_with.entry(item).or_default() += 1;
        }
    }
    let chosen = selection.of(footprint);
    let mut rows: Vec<_> =
        chosen.map(|(run, seen)| (run, seen, runs_with[&item(&seen.row)])).collect();
    rows.sort_by_cached_key(|&(run, seen, _)| {
        (group(by, run, &seen.row), &run.header.run, &seen.row)
    });
    rows
}

/// A record with the run that it belongs to.
#[derive(JsonSchema, Serialize)]
#[schemars(rename = "{T}OfRun")]
struct OfRun<'a, T> {
    run: &'a RunId,
    #[serde(flatten)]
    record: T,
}

fn of_runs<'a, I: IntoIterator<Item: Serialize>>(
    footprint: &'a Footprint,
    records: impl Fn(&'a Run) -> I,
) -> Vec<OfRun<'a, I::Item>> {
    let tagged = |run: &'a Run| {
        records(run).into_iter().map(|record| OfRun { run: &run.header.run, record })
    };
    footprint.runs().flat_map(tagged).collect()
}

#[derive(JsonSchema, Serialize)]
struct JsonRow<'a> {
    run: &'a RunId,
    #[serde(flatten)]
    row: &'a Row,
    /// The interface that the row uses or tries.
    #[serde(skip_serializing_if = "Option::is_none")]
    interface: Option<&'static str>,
    /// With an `interface`: whether the row is a risky act.
    #[serde(skip_serializing_if = "Option::is_none")]
    risky: Option<bool>,
    count: u64,
    seen_in_runs: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    latency_ns: Option<Percentiles>,
}

#[derive(JsonSchema, Serialize)]
struct Percentiles {
    p50: u64,
    p99: u64,
    max: u64,
}

/// What `show --format json` prints.
#[derive(JsonSchema, Serialize)]
pub(crate) struct ShowJson<'a> {
    format: u32,
    complete: bool,
    gaps: Vec<OfRun<'a, &'a Gap>>,
    unobserved: BTreeSet<&'a Unobserved>,
    runs: Vec<RunJson<'a>>,
    rows: Vec<JsonRow<'a>>,
    ceilings: Vec<RoleJson>,
    primitives: Vec<OfRun<'a, Primitive>>,
    exposure: Vec<InterfaceReach>,
    exposure_by_sandbox: Vec<OfRun<'a, SandboxReach>>,
    leaks: Vec<OfRun<'a, &'a Leak>>,
    refusals: Vec<OfRun<'a, &'a Refusal>>,
    /// Null if a run is too old to have them, or was made with `--lean`.
    denials: Option<Vec<OfRun<'a, DenialJson>>>,
}

#[derive(JsonSchema, Serialize)]
struct RunJson<'a> {
    run: &'a RunId,
    tool: &'a Text,
    started: jiff::Timestamp,
    duration_ms: Millis,
    status: Option<u8>,
    complete: bool,
    host: &'a Host,
    mode: Mode,
    target: &'a Text,
    scenario: &'a Option<Text>,
    observed: &'a BTreeSet<Surface>,
    sandboxes: Vec<SandboxJson<'a>>,
    steps: &'a [StepResult],
}

#[derive(JsonSchema, Serialize)]
struct SandboxJson<'a> {
    #[serde(flatten)]
    sandbox: &'a Sandbox,
    risks: Vec<Risk>,
}

impl Footprint {
    /// One object, as docs/show.md describes it. The selection applies to its `rows` alone.
    pub fn json(&self, selection: &Selection, by: &[Column]) -> Result<String, ReportError> {
        let rows = counted(self, selection, by).into_iter().map(|(run, seen, runs)| JsonRow {
            run: &run.header.run,
            row: &seen.row,
            interface: seen.row.interface().map(|it| it.name.as_str()),
            risky: (seen.row.interface())
                .map(|_| seen.row.risky_act(run.sandboxes.get(&seen.row.sandbox)).is_some()),
            count: seen.count,
            seen_in_runs: runs,
            latency_ns: (seen.latency.p50_p99_max()).map(|[p50, p99, max]| Percentiles {
                p50,
                p99,
                max,
            }),
        });
        let document = ShowJson {
            format: FORMAT,
            complete: self.is_complete(),
            gaps: of_runs(self, Run::gaps),
            unobserved: self.unobserved(),
            runs: self.runs().map(about).collect(),
            rows: rows.collect(),
            ceilings: ceiling::json(self),
            primitives: of_runs(self, Run::primitives),
            exposure: reach::widest(self),
            exposure_by_sandbox: of_runs(self, reach::by_sandbox),
            leaks: of_runs(self, |run| &run.leaks),
            refusals: of_runs(self, |run| &run.refusals),
            denials: self.runs().all(Run::records_denials).then(|| of_runs(self, denials::json)),
        };
        Ok(serde_json::to_string_pretty(&document)? + "\n")
    }

    /// One line a row. Each repeats what is known of its run, so that files can be put together.
    pub fn csv(&self, selection: &Selection, by: &[Column]) -> Result<String, ReportError> {
        fn optional(value: Option<impl ToString>) -> String {
            value.map(|value| value.to_string()).unwrap_or_default()
        }
        let mut out = csv::Writer::from_writer(Vec::new());
        out.write_record(CSV_COLUMNS)?;
        for (run, RowStats { row, count, latency, .. }, runs) in counted(self, selection, by) {
            let (header, sandbox) = (&run.header, run.sandboxes.get(&row.sandbox));
            let latency = latency.p50_p99_max();
            let cells: [String; CSV_COLUMNS.len()] = [
                header.run.to_string(),
                format!("{:.0}", header.started),
                header.host.kernel.to_string(),
                optional(sandbox.map(|sandbox| &sandbox.runtime)),
                optional(sandbox.and_then(|sandbox| sandbox.version.as_ref())),
                optional(header.scenario.as_ref()),
                header.mode.to_string(),
                run.is_complete().to_string(),
                join(&header.observed, " "),
                row.sandbox.to_string(),
                row.role.to_string(),
                row.phase.to_string(),
                optional(row.step.as_ref()),
                row.surface.to_string(),
                row.name.to_string(),
                optional(row.abi),
                optional(row.detail.as_ref()),
                row.outcome.to_string(),
                optional(row.errno.as_ref()),
                optional(row.action),
                row.filtered.to_string(),
                count.to_string(),
                runs.to_string(),
                optional(latency.map(|[p50, _, _]| p50)),
                optional(latency.map(|[_, p99, _]| p99)),
                optional(latency.map(|[_, _, max]| max)),
            ];
            out.write_record(cells.iter().map(|cell| csv_cell(cell)))?;
        }
        out.flush().map_err(csv::Error::from)?;
        Ok(String::from_utf8_lossy(out.get_ref()).into_owned())
    }
}

fn about(run: &Run) -> RunJson<'_> {
    let header = &run.header;
    RunJson {
        run: &header.run,
        tool: &header.tool,
        started: header.started,
        duration_ms: run.elapsed,
        status: run.trailer.as_ref().and_then(|trailer| trailer.status),
        complete: run.is_complete(),
        host: &header.host,
        mode: header.mode,
        target: &header.target,
        scenario: &header.scenario,
        observed: &header.observed,
        sandboxes: Vec::from_iter(
            run.sandboxes
                .values()
                .map(|sandbox| SandboxJson { sandbox, risks: run.risks(sandbox.id) }),
        ),
        steps: &run.steps,
    }
}

const CSV_COLUMNS: [&str; 26] = [
    "run",
    "started",
    "kernel",
    "runtime",
    "version",
    "scenario",
    "mode",
    "complete",
    "observed",
    "sandbox",
    "role",
    "phase",
    "step",
    "surface",
    "name",
    "abi",
    "detail",
    "outcome",
    "errno",
    "action",
    "filtered",
    "count",
    "seen_in_runs",
    "p50_ns",
    "p99_ns",
    "max_ns",
];

/// A cell that no spreadsheet takes for a formula. The `csv` crate still has to quote it.
fn csv_cell(text: &str) -> String {
    // Where the comma is the decimal mark, a spreadsheet starts a new cell at each semicolon.
    let defuse = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if start.starts_with(['=', '+', '-', '@']) { format!("'{part}") } else { part.to_owned() }
    };
    text.split(';').map(defuse).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_stay_text() {
        assert_eq!(["=1+1", " @x", "a;-2", "a-b"].map(csv_cell), ["'=1+1", "' @x", "a;'-2", "a-b"]);
    }
}
