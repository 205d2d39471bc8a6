//! What each role's seccomp filters allow, against what it used.

use std::collections::{BTreeSet, HashMap};

use observatory_core::{
    analysis::seccomp::{Access, RoleCeiling},
    model::{Privileges, Role, text::Text},
    output::report::format::join,
};
use ratatui::text::Line;

use super::{Panels, Subject, cells};
use crate::tui::{
    pane::Pane,
    sheet::{Cell, Column, Entry, Sheet},
    theme,
};

pub fn panels(pane: &Pane) -> Panels {
    let groups = pane.ceilings();
    Panels { summaries: vec![confinement(groups)], list: allowances(pane, groups) }
}

fn confinement(groups: &[RoleCeiling]) -> Sheet<()> {
    const COLUMNS: [Column; 8] = [
        Column::prose("role"),
        Column::number("threads").spare(4),
        Column::number("used/ceiling"),
        Column::word("").spare(5),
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
        Entry::new((), cells)
    };
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|group| group.ceiling().is_none());
    let weaknesses = groups.iter().flat_map(|group| {
        let all = group.ceiling().into_iter().flat_map(|ceiling| ceiling.weaknesses());
        all.map(|weakness| Line::styled(format!("! {}: {weakness}", group.role), theme::BAD))
    });
    Sheet::new("Confinement", &COLUMNS, groups.iter().copied().map(entry))
        .when_empty("no thread's filters are known yet")
        .with_notes(weaknesses)
}

/// In the order in which they are listed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    Never,
    Used,
    Refused,
}

fn allowances(pane: &Pane, groups: &[RoleCeiling]) -> Sheet<Subject> {
    const COLUMNS: [Column; 5] = [
        Column::prose("role"),
        Column::prose("syscall"),
        Column::word("use"),
        Column::number("calls").spare(2),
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
    for (group, ceiling) in groups.iter().filter_map(|group| Some((group, group.ceiling()?))) {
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
            let cells = [
                Cell::plain(&group.role),
                Cell::plain(name),
                Cell::new(words, style),
                calls_by(group, name).map(cells::count).unwrap_or_default(),
                match rule.access {
                    Access::Allowed => Cell::quiet("always"),
                    Access::Refused => Cell::quiet(format!("no: {rule}")),
                    Access::Conditional | Access::Undecided => Cell::plain(rule),
                },
            ];
            let subject = Subject::Allowance(group.role.clone(), name.clone());
            entries.push((used, Entry::new(subject, cells)));
        }
    }
    entries.sort_by_key(|(used, _)| *used);
    let never = entries.iter().filter(|(used, _)| *used == Use::Never).count();
    let title = match entries.len() {
        0 => "Allowances".to_owned(),
        _ => format!("Allowances · {never} never used"),
    };
    let tighten = "a profile of only what was used: observatory export FILE --to oci-seccomp";
    Sheet::new(title, &COLUMNS, entries.into_iter().map(|(_, entry)| entry))
        .when_empty("No seccomp filter is known. A thread without one may make any call.")
        .with_notes([Line::styled(tighten, theme::QUIET)])
}
