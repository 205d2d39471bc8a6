//! What the list of sandboxes shows of the selected one.

use std::{cmp::Reverse, collections::BTreeMap};

use observatory_core::model::{SandboxId, Surface};

use super::{cells, rank::Rank};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Sheet, SheetRow},
};

const COLUMNS: [Column; 4] = [
    Column::prose("role"),
    Column::prose("syscall"),
    Column::number("calls").spare(1),
    Column::number("per s"),
];

/// The calls that reached the kernel, the guest's first, and then by rate and by count.
pub(crate) fn busiest_in(pane: &Pane, sandbox: SandboxId) -> Sheet<()> {
    let all = pane.run.sightings();
    let mut rows_of_call = BTreeMap::<_, Vec<usize>>::new();
    for (index, seen) in all.iter().enumerate().filter(|(_, seen)| seen.count > 0) {
        let row = &seen.row;
        if row.sandbox == sandbox && row.surface == Surface::Syscall && row.outcome.reached_kernel()
        {
            rows_of_call.entry((&row.role, row.call())).or_default().push(index);
        }
    }
    let mut calls = Vec::from_iter(rows_of_call.into_iter().map(|((role, call), rows)| {
        let count = rows.iter().map(|&index| all[index].count).fold(0, u64::saturating_add);
        let rate = pane.rate(rows);
        let cells = [Cell::plain(role), Cell::plain(call), cells::count(count), cells::rate(rate)];
        ((Rank::of(pane, sandbox, role), Reverse((rate, count))), SheetRow::new((), cells))
    }));
    calls.sort_by_key(|(order, _)| *order);
    Sheet::new("Busiest in the selected sandbox", &COLUMNS, calls.into_iter().map(|(_, it)| it))
}
