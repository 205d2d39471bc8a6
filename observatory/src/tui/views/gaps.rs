//! What was missed: events that were lost, and what this host or mode could not see.

use observatory_core::model::{Gap, Header, Unobserved};
use observatory_support::phrase::join;
use ratatui::text::Line;

use super::{Panels, Subject};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Sheet, SheetRow},
    theme,
};

pub(crate) fn panels(pane: &Pane) -> Panels {
    const COLUMNS: [Column; 3] =
        [Column::word("kind"), Column::prose("what"), Column::prose("why")];
    let unobserved = pane.unobserved.iter().map(unobserved);
    let title = if pane.gaps.is_empty() { "Gaps · no event was lost" } else { "Gaps" };
    let inferred = pane.run.sandboxes.values().any(|sandbox| sandbox.roles_inferred);
    let guess = "roles are inferred from namespaces and names, since the start was not seen";
    let list = Sheet::new(title, &COLUMNS, pane.gaps.iter().map(gap).chain(unobserved))
        .when_empty("Nothing was lost, and every surface was observed.")
        .with_notes(inferred.then(|| Line::styled(guess, theme::ACCENT)));
    Panels { summaries: vec![setting(pane)], list }
}

fn setting(pane: &Pane) -> Sheet<()> {
    const COLUMNS: [Column; 2] = [Column::word("setting"), Column::prose("value")];
    let Header { target, host, mode, observed, .. } = &pane.run.header;
    let facts = [
        ("target", target.to_string()),
        ("kernel", host.kernel.to_string()),
        ("mode", mode.to_string()),
        (
            "phases",
            match pane.phase_sources() {
                sources if sources.is_empty() => "none".to_owned(),
                sources => join(sources, ", "),
            },
        ),
        ("observed", join(observed, ", ")),
    ];
    let entry = |(label, fact)| SheetRow::new((), [Cell::quiet(label), Cell::plain(fact)]);
    Sheet::new("How it was watched", &COLUMNS, facts.map(entry))
}

fn gap(gap: &Gap) -> SheetRow<Subject> {
    let words = gap.to_string();
    let cells = [Cell::new("GAP", theme::ALARM), Cell::plain(gap.kind), Cell::plain(&words)];
    SheetRow::new(Subject::Words(words), cells)
}

fn unobserved(Unobserved { surface, part, why }: &Unobserved) -> SheetRow<Subject> {
    let why = match part {
        Some(part) => format!("{part}: {why}"),
        None => why.to_string(),
    };
    let subject = Subject::Words(format!("Not observed on the surface {surface}: {why}"));
    let kind = Cell::new("not observed", theme::ACCENT);
    SheetRow::new(subject, [kind, Cell::plain(surface), Cell::plain(why)])
}
