//! The two views that list items with their counts: syscalls, and every other surface.

use std::cmp::Reverse;

use observatory_core::model::{Row, Surface};
use observatory_support::phrase::{join, nanos};

use super::{Lens, Subject, cells, rank::Rank};
use crate::tui::{
    item::Item,
    pane::Pane,
    sheet::{Cell, Column, Sheet, SheetRow},
    theme,
};

const COLUMNS: [Column; 10] = [
    Column::word("new"),
    Column::prose("role"),
    Column::word("surface"),
    Column::prose("name"),
    Column::number("count"),
    Column::number("per s").spare(3),
    Column::number("p50").spare(4),
    Column::number("p99").spare(2),
    Column::number("max").spare(5),
    Column::prose("not ok").spare(1),
];

pub(crate) fn syscalls(pane: &Pane, lens: Lens) -> Sheet<Subject> {
    sheet("Syscalls", pane, lens, |surface| surface == Surface::Syscall)
}

pub(crate) fn other_surfaces(pane: &Pane, lens: Lens) -> Sheet<Subject> {
    sheet("Hooks and other surfaces", pane, lens, |surface| surface != Surface::Syscall)
}

fn sheet(name: &str, pane: &Pane, lens: Lens, wanted: fn(Surface) -> bool) -> Sheet<Subject> {
    let mut items: Vec<Item> = lens.items(pane).filter(|item| wanted(item.row.surface)).collect();
    items.sort_by_cached_key(|item| {
        let rank = Rank::of(pane, item.row.sandbox, &item.row.role);
        (pane.run.includes_accounting(item.row), rank, item.row.surface, Reverse(item.count()))
    });
    let new = items.iter().filter(|item| item.novelty.is_some()).count();
    let title = match (cells::since(pane), lens.only_new) {
        (Some(since), true) => format!("{} · only the {new} new {since}", lens.title(name)),
        (Some(since), false) if new > 0 => format!("{} · + {new} new {since}", lens.title(name)),
        _ => lens.title(name),
    };
    let observed = pane.run.header.observed.iter().filter(|&&surface| wanted(surface));
    let when_empty = match join(observed, ", ").as_str() {
        "" => "None of these surfaces was observed.".to_owned(),
        _ if lens.only_new => "Nothing is new. m sets a mark, and n shows everything.".to_owned(),
        observed => format!("Nothing was seen on the surfaces observed: {observed}."),
    };
    Sheet::new(title, &COLUMNS, items.iter().map(|item| entry(pane, item)))
        .when_empty(when_empty)
        .with_notes(cells::unobserved(pane, wanted))
}

fn entry(pane: &Pane, item: &Item) -> SheetRow<Subject> {
    let is_accounting = pane.run.includes_accounting(item.row);
    let style = match item.novelty {
        _ if is_accounting => theme::QUIET,
        Some(_) => theme::NEW,
        None if item.reached_kernel() => theme::PLAIN,
        None => theme::QUIET,
    };
    let surface = Some(item.row.surface).filter(|&surface| surface != Surface::Syscall);
    let [p50, p99, max] = match item.latency() {
        Some(times) => times.map(|time| Cell::plain(nanos(time)).valued(time)),
        None => Default::default(),
    };
    let cells = [
        Cell::maybe(item.novelty.map(|_| '+'), theme::NEW),
        Cell::plain(&item.row.role),
        Cell::maybe(surface, theme::QUIET),
        Cell::new(item.row.call(), style),
        cells::count(item.count()),
        cells::rate(pane.rate(item.indices())),
        p50,
        p99,
        max,
        if is_accounting { Cell::quiet(Row::ACCOUNTING) } else { cells::troubles(item) },
    ];
    SheetRow::new(Subject::Item(item.id), cells)
}
