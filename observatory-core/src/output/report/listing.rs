//! The rows of a footprint as text: a table for each surface, under each heading of `--by`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use observatory_support::{
    document::{Align, Block, Document, Table},
    phrase::{join, nanos, number, plural, some_of},
    vocabulary,
};
use strum::VariantArray;

use super::{
    Column, Selection,
    selection::{Group, group},
    totals::nouns,
};
use crate::{
    footprint::{Footprint, Latency, RowStats, Run},
    model::{Abi, Outcome, Phase, Role, Row, RunId, Surface, Text, names::call},
};

vocabulary! {
    /// The order of a table's lines.
    #[derive(Default)]
    pub Order {
        /// The busiest in the workload first.
        #[default]
        Count = "count",
        Name = "name",
        /// The slowest first, by the 99th percentile.
        Latency = "latency",
    }
}

/// How [`listing`] arranges its rows.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The columns by which rows are grouped.
    pub by: Vec<Column>,
    /// The order of the lines in each table.
    pub order: Order,
    /// The most names in one table.
    pub top: Option<usize>,
}

type Rows<'a> = Vec<(&'a Run, &'a RowStats)>;

impl Footprint {
    /// A table of the chosen rows for each surface.
    pub fn listing(&self, selection: &Selection, layout: &Layout) -> Document {
        let mut groups = BTreeMap::<Group, BTreeMap<(bool, Surface), Rows>>::new();
        for (run, seen) in selection.of(self) {
            let table = (seen.row.outcome == Outcome::Intercepted, seen.row.surface);
            let tables = groups.entry(group(&layout.by, run, &seen.row)).or_default();
            tables.entry(table).or_default().push((run, seen));
        }
        let mut sections = Vec::new();
        for (group, tables) in &groups {
            let values = layout.by.iter().zip(group).map(|(column, (_, value))| match value {
                Some(value) => format!("{column} {value}"),
                None => format!("no {column}"),
            });
            let heading = join(values.chain([String::new()]), " · ");
            for (&(intercepted, surface), rows) in tables {
                sections.push(match surface {
                    Surface::Kfunc => kernel_functions(&heading, rows, layout, selection),
                    _ => {
                        let title = heading.clone() + &title(surface, intercepted, rows);
                        table(title, rows, layout, self.runs().len())
                    }
                });
            }
        }
        for &surface in &selection.surfaces {
            if !self.observes(surface) {
                sections
                    .push(Document::paragraph(format!("The {surface} surface was not observed.")));
            }
        }
        if sections.is_empty() && self.rows().next().is_some() {
            sections.push(Document::paragraph("No row matches the filters."));
        }
        Document::of_parts(sections)
    }
}

fn title(surface: Surface, intercepted: bool, rows: &Rows) -> String {
    let (noun, event) = nouns(surface);
    let rows = || rows.iter().map(|(_, seen)| &seen.row).zip(rows.iter().map(|(_, s)| s.count));
    let names = |keep: fn(Outcome) -> bool| {
        let kept = rows().filter(|(row, _)| keep(row.outcome));
        kept.map(|(row, _)| (&row.name, row.abi)).collect::<HashSet<_>>().len()
    };
    let events = plural(rows().map(|(_, count)| count).fold(0, u64::saturating_add), event);
    let (all, reached) = (names(|_| true), names(Outcome::reached_kernel));
    let named = plural(all, noun);
    match all - reached {
        _ if intercepted => format!("{events} to {named}, all handled by the runtime itself"),
        0 => format!("{named}, {events}"),
        _ if reached == 0 => format!("{events} to {named}, all refused by seccomp"),
        refused => format!("{events} to {named}; seccomp refused every call to {refused} of them"),
    }
}

/// The sum of some rows, which is one line of a table.
#[derive(Default)]
struct Sum<'a> {
    by_phase: BTreeMap<Phase, u64>,
    roles: BTreeSet<&'a Role>,
    runs: BTreeSet<&'a RunId>,
    /// Outcomes other than success.
    trouble: BTreeMap<String, u64>,
    includes_accounting: bool,
    latency: Latency,
}

impl<'a> Sum<'a> {
    fn add(&mut self, run: &'a Run, seen: &'a RowStats) {
        let add = |total: &mut u64| *total = total.saturating_add(seen.count);
        add(self.by_phase.entry(seen.row.phase).or_default());
        if run.includes_accounting(&seen.row) {
            self.includes_accounting = true;
        } else if let Some(trouble) = trouble(&seen.row) {
            add(self.trouble.entry(trouble).or_default());
        }
        self.roles.insert(&seen.row.role);
        self.runs.insert(&run.header.run);
        self.latency.add(&seen.latency);
    }

    fn total(&self) -> u64 {
        self.by_phase.values().copied().fold(0, u64::saturating_add)
    }

    /// Lines of equal rank stay in the order of their names.
    fn rank(&self, order: Order) -> Reverse<(u64, u64)> {
        Reverse(match order {
            Order::Name => (0, 0),
            Order::Count if self.includes_accounting => (0, 0),
            Order::Count => (*self.by_phase.get(&Phase::Workload).unwrap_or(&0), self.total()),
            Order::Latency => self.latency.p50_p99_max().map_or((0, 0), |[_, p99, max]| (p99, max)),
        })
    }
}

fn trouble(row: &Row) -> Option<String> {
    match (row.outcome, &row.errno, row.action) {
        (Outcome::Ok | Outcome::Entered | Outcome::Intercepted, ..) => None,
        (Outcome::Error, Some(errno), _) => Some(errno.to_string()),
        (Outcome::Refused, Some(errno), _) => Some(format!("refused:{errno}")),
        (Outcome::Refused, None, Some(action)) => Some(format!("refused:{action}")),
        (other, ..) => Some(other.to_string()),
    }
}

/// Which columns a table has. One that would be the same in every line is left out.
struct Shape {
    /// Empty where one column holds the total.
    phases: Vec<Phase>,
    runs: Option<usize>,
    timed: bool,
    roles: bool,
}

impl Shape {
    fn new(all: &Sum, runs: Option<usize>) -> Self {
        let timed = all.latency != Latency::default();
        let phased = all.by_phase.len() > 1 && !timed;
        let phases = Phase::VARIANTS.iter().copied().filter(|_| phased).collect();
        Self { phases, runs, timed, roles: all.roles.len() > 1 }
    }

    fn table(&self, surface: Surface, troubled: bool) -> Table {
        let mut numbers: Vec<&str> = self.phases.iter().map(Into::into).collect();
        numbers.extend(self.phases.is_empty().then_some("count"));
        numbers.extend(self.runs.map(|_| "runs"));
        numbers.extend(["p50", "p99", "max"].into_iter().filter(|_| self.timed));
        let mut columns = vec![(surface.into(), Align::Left)];
        columns.extend(numbers.into_iter().map(|heading| (heading, Align::Right)));
        columns.extend(self.roles.then_some(("roles", Align::Left)));
        columns.push((if troubled { "not ok" } else { "" }, Align::Left));
        Table::new(columns).indented(2)
    }

    /// Without `with_words`, roles and outcomes are left out, since the lines below give them.
    fn cells(&self, label: String, line: &Sum, with_words: bool) -> Vec<String> {
        let count = |phase| line.by_phase.get(phase).map_or("-".to_owned(), |&n| number(n));
        let mut cells = vec![label];
        cells.extend(self.phases.iter().map(count));
        cells.extend(self.phases.is_empty().then(|| number(line.total())));
        cells.extend(self.runs.map(|runs| format!("{}/{runs}", line.runs.len())));
        if self.timed {
            let times = line.latency.p50_p99_max();
            cells.extend(times.map_or(["-"; 3].map(String::from), |times| times.map(nanos)));
        }
        if with_words {
            let trouble = line.trouble.iter().map(|(what, &n)| format!("{what}×{}", number(n)));
            cells.extend(self.roles.then(|| some_of(&line.roles, 5).replace(", ", " ")));
            let note = line.includes_accounting.then(|| Row::ACCOUNTING.to_owned());
            cells.push(join(trouble.chain(note), " "));
        }
        cells
    }
}

fn table(title: String, rows: &Rows, layout: &Layout, runs: usize) -> Document {
    type Details<'a> = BTreeMap<Option<&'a str>, Sum<'a>>;
    let mut all = Sum::default();
    let mut names = BTreeMap::<(&Text, Option<Abi>), (Sum, Details)>::new();
    for &(run, seen) in rows {
        let (line, details) = names.entry((&seen.row.name, seen.row.abi)).or_default();
        for line in [&mut all, line, details.entry(seen.row.detail.as_deref()).or_default()] {
            line.add(run, seen);
        }
    }
    let mut names = Vec::from_iter(names);
    names.sort_by_cached_key(|(_, (line, _))| line.rank(layout.order));
    let left_out = names.drain(layout.top.unwrap_or(usize::MAX).min(names.len())..).count();

    let shape = Shape::new(&all, (runs > 1 && !layout.by.contains(&Column::Run)).then_some(runs));
    let mut table = shape.table(rows[0].1.row.surface, !all.trouble.is_empty());
    for ((name, abi), (line, details)) in names {
        let mut details = Vec::from_iter(details);
        if let [(detail, _)] = details[..] {
            table.row(shape.cells(call(name, abi, detail), &line, true));
            continue;
        }
        table.row(shape.cells(call(name, abi, None), &line, false));
        details.sort_by_cached_key(|(_, line)| line.rank(layout.order));
        for (detail, line) in details {
            table.row(shape.cells(format!("  {}", detail.unwrap_or("(other)")), &line, true));
        }
    }
    Document::from_iter([Block::Heading(title), Block::Table(table)]).and(more(left_out))
}

fn more(left_out: usize) -> Option<Block> {
    (left_out > 0).then(|| Block::Remark(format!("and {} more", number(left_out as u64))))
}

/// There are thousands, so they are named in full only when this surface is asked for.
fn kernel_functions(
    heading: &str,
    rows: &Rows,
    layout: &Layout,
    selection: &Selection,
) -> Document {
    const EXAMPLES: usize = 2;
    let in_full = !(selection.surfaces.is_empty()
        && selection.names.is_empty()
        && selection.details.is_empty());
    let mut subsystems = BTreeMap::<&str, BTreeMap<&Text, bool>>::new();
    for (_, RowStats { row, .. }) in rows {
        let functions = subsystems.entry(row.detail.as_deref().unwrap_or("other")).or_default();
        *functions.entry(&row.name).or_default() |= row.phase == Phase::Workload;
    }
    let total = plural(subsystems.values().map(BTreeMap::len).sum::<usize>(), "kernel function");
    let title = format!("{heading}{total} in {}", plural(subsystems.len(), "subsystem"));
    let mut subsystems = Vec::from_iter(subsystems);
    if layout.order != Order::Name {
        subsystems.sort_by_key(|(_, functions)| Reverse(functions.len()));
    }
    let shown = layout.top.unwrap_or(usize::MAX).min(subsystems.len());
    let mut table = Table::new([
        ("subsystem", Align::Left),
        ("functions", Align::Right),
        ("in workload", Align::Right),
        (if in_full { "names" } else { "such as (--surface kfunc names them all)" }, Align::Left),
    ])
    .indented(2);
    for (subsystem, functions) in &subsystems[..shown] {
        let in_workload = functions.values().filter(|&&in_workload| in_workload).count();
        let names = functions.keys().take(if in_full { usize::MAX } else { EXAMPLES });
        let [all, in_workload] = [functions.len(), in_workload].map(|n| number(n as u64));
        table.row([subsystem.to_string(), all, in_workload, join(names, " ")]);
    }
    Document::from_iter([Block::Heading(title), Block::Table(table)])
        .and(more(subsystems.len() - shown))
}
