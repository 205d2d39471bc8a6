//! What works in the guest, beside what that did on the host; then what the guest could read.

use observatory_core::{
    model::{Leak, LeakVerdict, Primitive},
    output::report::{describe, format::join},
};

use super::{Subject, cells};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Entry, Sheet},
    theme,
};

const COLUMNS: [Column; 4] = [
    Column::prose("name"),
    Column::word("guest").spare(1),
    Column::word("verdict"),
    Column::prose("on the host").spare(2),
];

pub fn sheet(pane: &Pane) -> Sheet<Subject> {
    let probes = pane.primitives().iter().map(probe);
    let title = if pane.run.leaks.is_empty() { "Primitives" } else { "Primitives and leaks" };
    Sheet::new(title, &COLUMNS, probes.chain(pane.run.leaks.iter().map(leak))).when_empty(
        "No probe has run in this guest. `observatory run primitives --tui` fills this in.",
    )
}

/// For the overview: the verdicts alone, those that reach the host first.
pub fn summary(pane: &Pane) -> Option<Sheet<()>> {
    let mut primitives = Vec::from_iter(pane.primitives());
    primitives.sort_by_key(|primitive| primitive.verdict);
    let entry = |primitive| Entry::new((), probe(primitive).cells.into_iter().take(3));
    (!primitives.is_empty())
        .then(|| Sheet::new("Primitives", &COLUMNS[..3], primitives.into_iter().map(entry)))
}

fn probe(Primitive { result, verdict, evidence }: &Primitive) -> Entry<Subject> {
    let seen = |row| format!("{} {}", describe::row(row), cells::ending(row));
    let evidence = evidence.iter().map(|row| format!("{}: {}", row.role, seen(row)));
    let cells = [
        Cell::plain(&result.name),
        Cell::new(&result.guest, if result.works { theme::PLAIN } else { theme::QUIET }),
        cells::verdict(*verdict),
        Cell::plain(join(evidence, "; ")),
    ];
    Entry::new(Subject::Primitive(result.name.clone()), cells)
}

fn leak(Leak { name, verdict, why, .. }: &Leak) -> Entry<Subject> {
    let style = match verdict {
        LeakVerdict::Leaked => theme::ALARM,
        LeakVerdict::Synthetic | LeakVerdict::Absent => theme::GOOD,
        LeakVerdict::Unknown => theme::QUIET,
    };
    let cells = [
        Cell::plain(name),
        Cell::plain("read"),
        Cell::new(verdict, style),
        Cell::maybe(why.as_ref(), theme::PLAIN),
    ];
    let words = format!("{name}: {verdict}. {}", why.as_deref().unwrap_or_default());
    Entry::new(Subject::Words(words), cells)
}
