//! A footprint for programs: JSON and CSV. Their field names are a promise.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    ptr,
};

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
        Gap, Host, Leak, Millis, Mode, Outcome, Primitive, Refusal, Row, RunId, Sandbox, SandboxId,
        StepResult, Surface, Text, Unobserved,
    },
    output::ReportError,
};

/// The version of the JSON that `show` prints. It is not that of the recording.
const FORMAT: u32 = 1;

/// The chosen rows, in order.
struct Chosen<'a> {
    rows: Vec<(&'a Run, &'a RowStats)>,
    /// In how many runs each item appeared, unless there is only one run.
    runs_with: BTreeMap<(Item, bool), usize>,
}

fn item(row: &Row) -> (Item, bool) {
    (Item::of(row), row.outcome == Outcome::Intercepted)
}

impl<'a> Chosen<'a> {
    fn new(footprint: &'a Footprint, selection: &Selection, by: &[Column]) -> Self {
        let mut runs_with = BTreeMap::new();
        for run in footprint.runs().filter(|_| footprint.runs().len() > 1) {
            for item in run.rows().map(|(row, _)| item(row)).collect::<BTreeSet<_>>() {
                *runs_with.entry(item).or_default() += 1;
            }
        }
        let mut rows = Vec::from_iter(selection.of(footprint));
        rows.sort_unstable_by_key(|&(run, seen)| (&run.header.run, &seen.row, seen.count));
        if !by.is_empty() {
            rows.sort_by_cached_key(|&(run, seen)| group(by, run, &seen.row));
        }
        Self { rows, runs_with }
    }

    fn seen_in_runs(&self, row: &Row) -> usize {
        if self.runs_with.is_empty() { 1 } else { self.runs_with[&item(row)] }
    }

    /// The cells that follow [`sandbox_cells`].
    fn row_cells<'r>(
        &self,
        seen: &'r RowStats,
    ) -> [Cow<'r, str>; CSV_COLUMNS.len() - SANDBOX_CELLS] {
        let RowStats { row, count, latency, .. } = seen;
        let text = |text: &'r Option<Text>| text.as_deref().unwrap_or_default().into();
        let [p50, p99, max] = latency
            .p50_p99_max()
            .map(|all| all.map(|it| it.to_string().into()))
            .unwrap_or_default();
        [
            Cow::Borrowed(&*row.role),
            Cow::Borrowed(row.phase.into()),
            text(&row.step),
            Cow::Borrowed(row.surface.into()),
            row.name.as_str().into(),
            row.abi.map_or("", Into::into).into(),
            text(&row.detail),
            Cow::Borrowed(row.outcome.into()),
            text(&row.errno),
            row.action.map_or("", Into::into).into(),
            row.filtered.to_string().into(),
            count.to_string().into(),
            self.seen_in_runs(row).to_string().into(),
            p50,
            p99,
            max,
        ]
    }
}

const SANDBOX_CELLS: usize = 10;

/// The first cells of a line, which all rows of a sandbox share.
fn sandbox_cells(run: &Run, id: SandboxId) -> [String; SANDBOX_CELLS] {
    let text = |text: Option<&Text>| text.map(Text::to_string).unwrap_or_default();
    let (header, sandbox) = (&run.header, run.sandboxes.get(&id));
    [
        header.run.to_string(),
        format!("{:.0}", header.started),
        header.host.kernel.to_string(),
        text(sandbox.map(|sandbox| &sandbox.runtime)),
        text(sandbox.and_then(|sandbox| sandbox.version.as_ref())),
        text(header.scenario.as_ref()),
        header.mode.to_string(),
        run.is_complete().to_string(),
        join(&header.observed, " "),
        id.to_string(),
    ]
}

impl Serialize for Chosen<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.rows.iter().map(
            |&(run, RowStats { row, count, latency, .. })| {
                let interface = row.interface();
                JsonRow {
                    run: &run.header.run,
                    row,
                    interface: interface.map(|it| it.name.as_str()),
                    risky: interface
                        .map(|_| row.risky_act(run.sandboxes.get(&row.sandbox)).is_some()),
                    count: *count,
                    seen_in_runs: self.seen_in_runs(row),
                    latency_ns: latency.p50_p99_max().map(|[p50, p99, max]| Percentiles {
                        p50,
                        p99,
                        max,
                    }),
                }
            },
        ))
    }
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
    #[schemars(with = "Vec<JsonRow<'a>>")]
    rows: Chosen<'a>,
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
    pub fn json(&self, selection: &Selection, by: &[Column]) -> impl Serialize + use<'_> {
        ShowJson {
            format: FORMAT,
            complete: self.is_complete(),
            gaps: of_runs(self, Run::gaps),
            unobserved: self.unobserved(),
            runs: self.runs().map(about).collect(),
            rows: Chosen::new(self, selection, by),
            ceilings: ceiling::json(self),
            primitives: of_runs(self, Run::primitives),
            exposure: reach::widest(self),
            exposure_by_sandbox: of_runs(self, reach::by_sandbox),
            leaks: of_runs(self, |run| &run.leaks),
            refusals: of_runs(self, |run| &run.refusals),
            denials: self.runs().all(Run::records_denials).then(|| of_runs(self, denials::json)),
        }
    }

    /// One line a row, in pieces. Each line repeats what is known of its run, so that files can be put
    /// together.
    pub fn csv(
        &self,
        selection: &Selection,
        by: &[Column],
    ) -> impl Iterator<Item = Result<String, ReportError>> + use<'_> {
        const ROWS_IN_A_PIECE: usize = 1024;
        let chosen = Chosen::new(self, selection, by);
        (0..chosen.rows.len().max(1)).step_by(ROWS_IN_A_PIECE).map(move |first| {
            let mut out = csv::Writer::from_writer(Vec::new());
            if first == 0 {
                out.write_record(CSV_COLUMNS)?;
            }
            let piece = &chosen.rows[first..chosen.rows.len().min(first + ROWS_IN_A_PIECE)];
            for rows in
                piece.chunk_by(|a, b| ptr::eq(a.0, b.0) && a.1.row.sandbox == b.1.row.sandbox)
            {
                let shared =
                    sandbox_cells(rows[0].0, rows[0].1.row.sandbox).map(|it| csv_cell(it.into()));
                for (_, seen) in rows {
                    let own = chosen.row_cells(seen).map(csv_cell);
                    out.write_record(shared.iter().chain(&own).map(|cell| cell.as_bytes()))?;
                }
            }
            out.flush().map_err(csv::Error::from)?;
            Ok(String::from_utf8_lossy(out.get_ref()).into_owned())
        })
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
fn csv_cell(text: Cow<str>) -> Cow<str> {
    const STARTS_A_FORMULA: [char; 4] = ['=', '+', '-', '@'];
    if !text.contains(STARTS_A_FORMULA) {
        return text;
    }
    // Where the comma is the decimal mark, a spreadsheet starts a new cell at each semicolon.
    let defuse = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if start.starts_with(STARTS_A_FORMULA) { format!("'{part}") } else { part.to_owned() }
    };
    text.split(';').map(defuse).collect::<Vec<_>>().join(";").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formulas_stay_text() {
        assert_eq!(
            ["=1+1", " @x", "a;-2", "a-b"].map(Cow::from).map(csv_cell),
            ["'=1+1", "' @x", "a;'-2", "a-b"]
        );
    }
}
