//! The first view: who is busy and how confined, what reaches the host, and what is new.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use observatory_core::{
    analysis::seccomp::RoleCeiling,
    footprint::RowStats,
    model::{Action, Outcome, Phase, Role, Row, Surface},
};
use strum::VariantArray;

use super::{Lens, Panels, Subject, cells, primitives, rank::Rank};
use crate::tui::{
    item::Item,
    pane::Pane,
    sheet::{Cell, Column, Sheet, SheetRow},
    theme,
};

pub(crate) fn panels(pane: &Pane, lens: Lens) -> Panels {
    let items: Vec<Item> = pane.items(lens.phase).collect();
    let summaries = [roles(pane, lens, &items)].into_iter().chain(primitives::summary(pane));
    let summaries = summaries.chain([surfaces(pane, &items), busiest(pane, &items)]).collect();
    Panels { summaries, list: news(pane, lens, &items) }
}

/// How many different names reached the kernel. As in `show`, `ioctl` counts once for all its commands.
fn distinct<'a>(items: impl Iterator<Item = &'a Item<'a>>) -> usize {
    let reached = items.filter(|item| item.reached_kernel());
    reached.map(|item| (&item.row.name, item.row.abi)).collect::<BTreeSet<_>>().len()
}

fn rank(pane: &Pane, item: &Item) -> Rank {
    Rank::of(pane, item.row.sandbox, &item.row.role)
}

fn roles(pane: &Pane, lens: Lens, items: &[Item]) -> Sheet<()> {
    const COLUMNS: [Column; 9] = [
        Column::prose("role"),
        Column::number("alive").spare(7),
        Column::number("syscalls").spare(1),
        Column::number("in workload").spare(4),
        Column::number("used/ceiling").spare(2),
        Column::word("share used").spare(5),
        Column::number("calls").spare(6),
        Column::number("per s"),
        Column::graph("activity").spare(3),
    ];
    let mut by_role = BTreeMap::<&Role, Vec<&Item>>::new();
    for item in items.iter().filter(|item| item.row.surface == Surface::Syscall) {
        by_role.entry(&item.row.role).or_default().push(item);
    }
    let mut alive = BTreeMap::<&Role, usize>::new();
    pane.run.tree.alive().for_each(|thread| *alive.entry(&thread.role).or_default() += 1);
    // After a late attach, an idle role has threads but no calls.
    for &role in alive.keys() {
        by_role.entry(role).or_default();
    }
    let has_phases = lens.phase.is_none() && !pane.phase_sources().is_empty();

    let mut by_role = Vec::from_iter(by_role);
    // The last may not fit, so those that have ended, or only ever set up, go there.
    by_role.sort_by_cached_key(|(role, items)| {
        (
            Rank::in_any_sandbox(pane, role),
            !alive.contains_key(role),
            !items.iter().any(|item| item.novelty.is_some()),
        )
    });
    let entries = by_role.into_iter().map(|(role, items)| {
        let threads = alive.get(role).copied().unwrap_or(0);
        let is_work = |seen: &RowStats| {
            seen.row.phase == Phase::Workload && seen.row.outcome.reached_kernel()
        };
        let working = items.iter().copied().filter(|item| item.sightings().any(is_work));
        let [used, bar] = cells::use_of_ceiling(loosest(pane.ceilings(), role));
        let cells = [
            Cell::new(role, theme::STRONG),
            if pane.has_ended() { Cell::default() } else { cells::tally(threads) },
            cells::tally(distinct(items.iter().copied())),
            if has_phases { cells::tally(distinct(working)) } else { Cell::default() },
            used,
            bar,
            cells::count(items.iter().map(|item| item.count()).fold(0, u64::saturating_add)),
            cells::rate(pane.rate(items.iter().flat_map(|item| item.indices()))),
            Cell::new(pane.rates.sparkline(role, pane.workload_start()), theme::ACCENT),
        ];
        SheetRow::new((), cells)
    });
    Sheet::new(lens.title("Roles"), &COLUMNS, entries)
}

/// A role is as open as the least confined of its threads.
fn loosest<'a>(groups: &'a [RoleCeiling], role: &Role) -> Option<&'a RoleCeiling> {
    let of_role = groups.iter().filter(|group| group.role == *role);
    of_role.max_by_key(|group| group.used_of_open().map_or(usize::MAX, |(_, open)| open))
}

/// By rate while the run goes on, and by count after it. The runtime's own calls come last.
fn busiest(pane: &Pane, items: &[Item]) -> Sheet<()> {
    const LISTED: usize = 40;
    const COLUMNS: [Column; 4] = [
        Column::prose("role"),
        Column::prose("syscall"),
        Column::number("calls").spare(1),
        Column::number("per s"),
    ];
    let syscalls = items.iter().filter(|item| item.row.surface == Surface::Syscall);
    let mut ranked: Vec<_> =
        syscalls.map(|item| (pane.rate(item.indices()), item.count(), item)).collect();
    ranked.sort_by_key(|&(rate, count, item)| {
        (rank(pane, item) == Rank::Runtime, Reverse((rate, count)))
    });
    let entries = ranked.into_iter().take(LISTED).map(|(rate, count, item)| {
        let style = if item.reached_kernel() { theme::PLAIN } else { theme::QUIET };
        let name = Cell::new(item.row.call(), style);
        SheetRow::new(
            (),
            [Cell::plain(&item.row.role), name, cells::count(count), cells::rate(rate)],
        )
    });
    Sheet::new("Busiest", &COLUMNS, entries)
}

fn surfaces(pane: &Pane, items: &[Item]) -> Sheet<()> {
    const COLUMNS: [Column; 2] = [Column::word("surface"), Column::number("distinct")];
    let entry = |&surface: &Surface| {
        let seen = cells::tally(distinct(items.iter().filter(|item| item.row.surface == surface)));
        SheetRow::new((), [Cell::plain(surface), seen])
    };
    let observed = Surface::VARIANTS.iter().filter(|&&surface| pane.run.observes(surface));
    Sheet::new("Surfaces observed", &COLUMNS, observed.map(entry))
}

fn news(pane: &Pane, lens: Lens, items: &[Item]) -> Sheet<Subject> {
    const COLUMNS: [Column; 6] = [
        Column::number("time").spare(3),
        Column::prose("role"),
        Column::prose("what"),
        Column::word("outcome"),
        Column::number("count").spare(2),
        Column::prose("step").spare(1),
    ];
    let since = cells::since(pane);
    // Paths and kernel functions come in thousands, and would bury the rest.
    let listed =
        items.iter().filter(|item| !matches!(item.row.surface, Surface::Path | Surface::Kfunc));
    let mut news: Vec<(&Item, &RowStats)> = listed
        .filter(|item| !pane.run.includes_accounting(item.row))
        .filter_map(|item| match since {
            Some(_) => Some((item, item.novelty?)),
            None => {
                let first =
                    |seen: &&RowStats| (seen.row.outcome != Outcome::Refused, seen.first_seen);
                Some((item, item.sightings().min_by_key(first)?))
            }
        })
        .collect();
    news.reverse();
    let is_risky = |row: &Row| row.risky_act(pane.run.sandboxes.get(&row.sandbox)).is_some();
    // A call that killed its thread stays at the top, and a risky act below it.
    news.sort_by_cached_key(|(item, seen)| {
        (
            !seen.row.action.is_some_and(Action::kills),
            !is_risky(&seen.row),
            rank(pane, item),
            Reverse(seen.first_seen),
        )
    });
    let style = if since.is_some() { theme::NEW } else { theme::PLAIN };
    let entries = news.iter().map(|(item, RowStats { row, first_seen, .. })| {
        let what = match row.surface {
            Surface::Syscall => row.call(),
            surface => format!("{surface} {}", row.call()),
        };
        let ending = (!row.outcome.reached_kernel()).then(|| cells::ending(row));
        let cells = [
            cells::time(*first_seen),
            Cell::plain(&row.role),
            if is_risky(row) {
                Cell::new(what + " !", theme::ALARM)
            } else {
                Cell::new(what, style)
            },
            Cell::maybe(ending, cells::ending_style(row.outcome)),
            cells::count(item.count()),
            Cell::maybe(row.step.as_ref(), theme::QUIET),
        ];
        SheetRow::new(Subject::Item(item.id), cells)
    });
    match since {
        Some(ref since) => Sheet::new(lens.title(&format!("New {since}")), &COLUMNS, entries)
            .when_empty("nothing new"),
        None => Sheet::new(lens.title("First seen, latest first"), &COLUMNS, entries),
    }
}
