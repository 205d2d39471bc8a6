//! What works in the guest, beside what that did on the host; then what the guest could read.

use observatory_core::{
    analysis::exposure::{Exposure, State},
    model::{Leak, LeakVerdict, Primitive, Row},
};
use observatory_support::phrase::join;

use super::{Subject, cells};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Sheet, SheetRow},
    theme,
};

const COLUMNS: [Column; 4] = [
    Column::prose("name"),
    Column::word("guest").spare(1),
    Column::word("verdict"),
    Column::prose("on the host").spare(2),
];

pub(crate) fn sheet(pane: &Pane) -> Sheet<Subject> {
    let has_probes = !pane.primitives().is_empty() || !pane.run.leaks.is_empty();
    if !has_probes && pane.run.sandboxes.len() <= 1 && !pane.run.gates.is_empty() {
        return exposure(pane);
    }
    let probes = pane.primitives().iter().map(probe);
    let title = if pane.run.leaks.is_empty() { "Primitives" } else { "Primitives and leaks" };
    Sheet::new(title, &COLUMNS, probes.chain(pane.run.leaks.iter().map(leak))).when_empty(
        "No probe has run in this guest. `observatory run primitives --tui` fills this in.",
    )
}

/// Without probes, what the guest could reach is worked out from its filters, privileges and gates.
fn exposure(pane: &Pane) -> Sheet<Subject> {
    const COLUMNS: [Column; 3] =
        [Column::word("interface"), Column::word("state"), Column::prose("why").spare(1)];
    // The tasks outside any sandbox come first.
    let mut all = Vec::from_iter(pane.exposure().last().into_iter().flat_map(|it| &*it.interfaces));
    all.sort_by_key(|it| it.state);
    let entry = |it: &Exposure| {
        let style = match it.state {
            State::Touched => theme::ALARM,
            State::Open => theme::BAD,
            State::Unknown => theme::QUIET,
            State::Closed => theme::GOOD,
        };
        let mut words = format!("{} is {}: {}.", it.interface, it.label(), it.why);
        if !it.close_with.is_empty() {
            words += &format!(" To close it: {}.", join(&it.close_with, "; or "));
        }
        let cells = [Cell::plain(it.interface), Cell::new(it.label(), style), Cell::plain(&it.why)];
        SheetRow::new(Subject::Words(words), cells)
    };
    Sheet::new("Kernel interfaces that it can reach", &COLUMNS, all.into_iter().map(entry))
}

/// For the overview: the verdicts alone, those that reach the host first.
pub(crate) fn summary(pane: &Pane) -> Option<Sheet<()>> {
    let mut primitives = Vec::from_iter(pane.primitives());
    primitives.sort_by_key(|primitive| primitive.verdict);
    let entry = |primitive| SheetRow::new((), probe(primitive).cells.into_iter().take(3));
    (!primitives.is_empty())
        .then(|| Sheet::new("Primitives", &COLUMNS[..3], primitives.into_iter().map(entry)))
}

fn probe(Primitive { result, verdict, evidence }: &Primitive) -> SheetRow<Subject> {
    let seen = |row: &Row| format!("{} {}", row.call(), cells::ending(row));
    let evidence = evidence.iter().map(|row| format!("{}: {}", row.role, seen(row)));
    let cells = [
        Cell::plain(&result.name),
        Cell::new(&result.guest, if result.works { theme::PLAIN } else { theme::QUIET }),
        cells::verdict(*verdict),
        Cell::plain(join(evidence, "; ")),
    ];
    SheetRow::new(Subject::Primitive(result.name.clone()), cells)
}

fn leak(Leak { name, verdict, why, .. }: &Leak) -> SheetRow<Subject> {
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
    SheetRow::new(Subject::Words(words), cells)
}
