//! What each role's seccomp filters allow, against what it used.

use std::collections::{BTreeSet, HashMap};

use observatory_core::{
    analysis::{
        Swept,
        seccomp::{Access, RoleCeiling},
    },
    model::{Privileges, Role, Text},
};
use observatory_support::phrase::{join, some_of};
use ratatui::text::Line;

use super::{Lens, Panels, Subject, cells, rank::Rank};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Sheet, SheetRow},
    theme,
};

pub(crate) fn panels(pane: &Pane, lens: Lens) -> Panels {
    let mut groups = Vec::from_iter(pane.ceilings());
    groups.sort_by_cached_key(|group| (rank(pane, group), group.ceiling().is_none()));
    let summaries = [confinement(&groups)].into_iter().chain(sweep(pane)).collect();
    Panels { summaries, list: allowances(pane, lens, &groups) }
}

fn rank(pane: &Pane, group: &RoleCeiling) -> Rank {
    let ranks = group.sandboxes.iter().map(|&sandbox| Rank::of(pane, sandbox, &group.role));
    ranks.min().unwrap_or(Rank::Runtime)
}

fn confinement(groups: &[&RoleCeiling]) -> Sheet<()> {
    const COLUMNS: [Column; 8] = [
        Column::prose("role"),
        Column::number("threads").spare(4),
        Column::number("used/ceiling"),
        Column::word("share used").spare(5),
        Column::word("uid").spare(2),
        Column::word("caps").spare(1),
        Column::word("no_new_privs").spare(3),
        Column::prose("own namespaces").spare(6),
    ];
    let entry = |group: &RoleCeiling| {
        // Threads under one filter may still differ in privileges; every value is shown.
        let each = |show: fn(&Privileges) -> String| {
            let values: BTreeSet<_> = group.privileges.iter().map(show).collect();
            Cell::plain(join(values, "/"))
        };
        let [used, bar] = cells::use_of_ceiling(Some(group));
        let cells = [
            Cell::new(&group.role, theme::STRONG),
            cells::count(group.threads),
            used,
            bar,
            each(|held| held.uid.to_string()),
            each(|held| held.capabilities.count_ones().to_string()),
            each(|held| if held.no_new_privs { "yes" } else { "no" }.into()),
            each(|held| {
                if held.namespaces.is_empty() { "none".into() } else { join(&held.namespaces, " ") }
            }),
        ];
        SheetRow::new((), cells)
    };
    let weaknesses = groups.iter().flat_map(|group| {
        let all = group.ceiling().into_iter().flat_map(|ceiling| ceiling.weaknesses());
        all.map(|weakness| Line::styled(format!("! {}: {weakness}", group.role), theme::BAD))
    });
    Sheet::new("Confinement", &COLUMNS, groups.iter().copied().map(entry))
        .when_empty("no thread's filters are known yet")
        .with_notes(weaknesses)
}

/// For a run with a sweep: what the work used, beside what hostile code could reach.
fn sweep(pane: &Pane) -> Option<Sheet<()>> {
    const COLUMNS: [Column; 6] = [
        Column::prose("role"),
        Column::number("syscalls used"),
        Column::number("swept"),
        Column::number("allowed"),
        Column::number("functions used").spare(1),
        Column::number("swept").spare(1),
    ];
    let entry = |of_role: &[Swept]| {
        let (own, subsystems): (Vec<_>, Vec<_>) =
            of_role.iter().partition(|it| it.subsystem.is_none());
        let sum = |of: &[&Swept], figure: fn(&&Swept) -> usize| match of {
            [] => Cell::quiet("-"),
            _ => cells::count(of.iter().map(figure).sum::<usize>() as u64),
        };
        let allowed = own.first().and_then(|it| it.allowed);
        let cells = [
            Cell::new(&of_role[0].role, theme::STRONG),
            sum(&own, |it| it.used),
            sum(&own, |it| it.reached),
            allowed.map_or(Cell::new("any", theme::BAD), |it| cells::count(it as u64)),
            sum(&subsystems, |it| it.used),
            sum(&subsystems, |it| it.reached),
        ];
        SheetRow::new((), cells)
    };
    let roles = pane.swept().chunk_by(|a, b| a.role == b.role);
    (!pane.swept().is_empty())
        .then(|| Sheet::new("The work and the sweep", &COLUMNS, roles.map(entry)))
}

/// In the order in which they are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Refused,
    Never,
    Used,
}

/// The calls that seccomp refused, or that lead to a risky kernel interface, come first.
fn allowances(pane: &Pane, lens: Lens, groups: &[&RoleCeiling]) -> Sheet<Subject> {
    const COLUMNS: [Column; 6] = [
        Column::prose("role"),
        Column::prose("syscall"),
        Column::word("use"),
        Column::prose("leads to").spare(2),
        Column::number("calls").spare(3),
        Column::prose("allowed").spare(1),
    ];
    let native = pane.run.header.host.arch.native_abi();
    let mut calls = HashMap::<(&Role, &Text), Vec<_>>::new();
    for (row, count) in pane.run.rows() {
        if row.filtered && row.abi == Some(native) && row.outcome.reached_kernel() {
            calls.entry((&row.role, &row.name)).or_default().push((row.sandbox, count));
        }
    }
    let calls_by = |group: &RoleCeiling, name: &Text| {
        let all = calls.get(&(&group.role, name))?.iter();
        let own = all.filter(|(sandbox, _)| group.sandboxes.contains(sandbox));
        own.map(|&(_, count)| count).reduce(u64::saturating_add)
    };
    let mut entries = Vec::new();
    for (group, ceiling) in groups.iter().filter_map(|group| Some((*group, group.ceiling()?))) {
        let rank = rank(pane, group);
        for (name, rule) in ceiling.calls(native) {
            let (used, words, style) =
                match (group.refused.contains(name), group.used.contains(name)) {
                    (true, true) => (Use::Used, "some REFUSED", theme::ALARM),
                    (true, false) if rule.access != Access::Refused => {
                        (Use::Never, "only REFUSED", theme::ALARM)
                    }
                    (true, false) => (Use::Refused, "REFUSED", theme::ALARM),
                    _ if rule.access == Access::Refused => continue,
                    (_, false) => (Use::Never, "never used", theme::ACCENT),
                    (_, true) => (Use::Used, "used", theme::PLAIN),
                };
            let interfaces = rule.interfaces(name);
            let cells = [
                Cell::plain(&group.role),
                Cell::plain(name),
                Cell::new(words, style),
                Cell::new(some_of(&interfaces, 2), theme::BAD),
                calls_by(group, name).map(cells::count).unwrap_or_default(),
                match rule.access {
                    Access::Allowed => Cell::quiet("always"),
                    Access::Refused => Cell::quiet(format!("no: {rule}")),
                    Access::Conditional | Access::Undecided => Cell::plain(rule),
                },
            ];
            let subject = Subject::Allowance(group.role.clone(), name.clone());
            let is_notable = group.refused.contains(name) || !interfaces.is_empty();
            entries.push(((!is_notable, rank, used), SheetRow::new(subject, cells)));
        }
    }
    entries.sort_by_key(|(order, _)| *order);
    // runc's init has the guest's filter, and would list every call a second time.
    let (all, is_runtime) = (entries.len(), |rank| rank == Rank::Runtime);
    if !lens.unfolded && !entries.iter().all(|((_, rank, _), _)| is_runtime(*rank)) {
        entries.retain(|((_, rank, _), _)| !is_runtime(*rank));
    }
    let folded = cells::folded(all - entries.len(), "row");
    let never = entries.iter().filter(|((.., used), _)| *used == Use::Never).count();
    let title = match entries.len() {
        0 => "Allowed syscalls".to_owned(),
        _ => format!("Allowed syscalls · {never} never used"),
    };
    let tighten = "a profile of only what was used: observatory export FILE --to oci-seccomp";
    Sheet::new(title, &COLUMNS, entries.into_iter().map(|(_, entry)| entry))
        .when_empty("No seccomp filter is known. A thread without one may make any call.")
        .with_notes(folded.into_iter().chain([Line::styled(tighten, theme::QUIET)]))
}
