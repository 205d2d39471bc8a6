//! All that is known of the entry under the cursor.

use std::collections::{BTreeMap, BTreeSet};

use observatory_core::{
    analysis::seccomp::{Access, Filter, RoleCeiling},
    footprint::{Run, Thread},
    model::{Abi, Outcome, Primitive, Refusal, Role, Surface, Text},
};
use observatory_support::phrase::{duration, join, nanos, number, plural, some_of};

use crate::tui::{
    item::Item,
    page::Page,
    pane::Pane,
    theme,
    views::{Subject, cells},
};

const MOST_LISTED: usize = 40;

pub(crate) fn detail(pane: &Pane, subject: &Subject) -> Page {
    let run = &pane.run;
    let page = match subject {
        Subject::Item(id) => pane.item(*id).map(|found| item(pane, &found)),
        Subject::Allowance(role, syscall) => Some(allowance(pane, role, syscall)),
        Subject::Primitive(name) => {
            pane.primitives().iter().find(|found| found.result.name == *name).map(probe)
        }
        Subject::Thread(tid, started) => (run.tree.threads())
            .find(|found| (found.tid, found.started) == (*tid, *started))
            .map(|found| thread(pane, found)),
        Subject::Refusal(index) => run.refusals.get(*index).map(|found| refusal(pane, found)),
        Subject::Words(words) => Some(Page::of_words("In full", words)),
    };
    page.unwrap_or_else(|| Page::of_words("Detail", "It is not part of the run at this moment."))
}

fn item(pane: &Pane, item: &Item) -> Page {
    let row = item.row;
    let mut page = Page::new(format!("{} · {} {}", row.role, row.surface, row.call()));
    page.field("name", row.call());
    let rate = pane.rate(item.indices()).map(|rate| format!(", now {} a second", number(rate)));
    page.field("count", number(item.count()) + &rate.unwrap_or_default());
    if let Some((seen, since)) = item.novelty.zip(cells::since(pane)) {
        let words = format!("{since}; first seen at {}", duration(seen.first_seen));
        page.styled_field("new", words, theme::NEW);
    }
    if let Some([p50, p99, max]) = item.latency().map(|times| times.map(nanos)) {
        page.field("latency", format!("p50 {p50}, p99 {p99}, max {max}"));
    }

    page.heading("When, and how it ended");
    let mut stages = BTreeMap::<_, Vec<String>>::new();
    for seen in item.sightings() {
        let words = match seen.in_flight {
            0 => format!("{} {}", number(seen.count), cells::ending(&seen.row)),
            in_flight => format!("{} in flight", number(in_flight)),
        };
        let under_filter = if seen.row.filtered { " under a filter" } else { "" };
        let stage = (seen.row.phase, seen.row.step.as_ref(), seen.row.sandbox);
        stages.entry(stage).or_default().push(words + under_filter);
    }
    for ((phase, step, sandbox), endings) in stages {
        let place = (pane.run.sandboxes.len() > 1).then(|| format!("sandbox {sandbox}"));
        page.field(cells::stage(phase, step), join(place.into_iter().chain(endings), ", "));
    }

    let refusals = pane.run.refusals.iter().filter(|refusal| {
        (&refusal.role, &refusal.syscall, &refusal.detail) == (&row.role, &row.name, &row.detail)
    });
    for refusal in refusals.take(MOST_LISTED) {
        page.styled_field(duration(refusal.at), refusal.describe(), theme::BAD);
    }
    let call = row.abi.filter(|_| row.surface == Surface::Syscall).map(|abi| (abi, &row.name));
    confinement(&mut page, pane, &row.role, call);
    page
}

fn allowance(pane: &Pane, role: &Role, syscall: &Text) -> Page {
    let mut page = Page::new(format!("{role} · allowance for {syscall}"));
    confinement(&mut page, pane, role, Some((pane.run.header.host.arch.native_abi(), syscall)));
    page
}

fn probe(Primitive { result, verdict, evidence }: &Primitive) -> Page {
    let mut page = Page::new(format!("Primitive {}", result.name));
    page.field("in the guest", join([&result.guest].into_iter().chain(&result.note), ": "));
    page.styled_field("verdict", verdict, cells::verdict(*verdict).style);
    page.heading("What the host saw of it");
    for row in evidence {
        let words = format!("{} {}: {}", row.surface, row.call(), cells::ending(row));
        page.field(&row.role, words);
    }
    if evidence.is_empty() {
        page.line("nothing that belongs to this primitive", theme::QUIET);
    }
    page
}

fn thread(pane: &Pane, thread: &Thread) -> Page {
    let Thread { tid, pid, parent_pid, role, name, command, started, ended, .. } = thread;
    let mut page = Page::new(format!("Thread {tid}"));
    page.field("name", name);
    page.field("process", format!("{pid}, child of {parent_pid}"));
    command.iter().for_each(|command| page.field("command", command));
    page.field("born at", duration(*started));
    ended.iter().for_each(|at| page.field("ended at", duration(*at)));
    confinement(&mut page, pane, role, None);
    page
}

fn refusal(pane: &Pane, refusal: &Refusal) -> Page {
    let mut page = Page::new(format!("Refusal at {}", duration(refusal.at)));
    page.line(refusal.describe(), theme::ALARM);
    page.field("registers", join(refusal.args.map(|arg| format!("{arg:#x}")), " "));
    confinement(&mut page, pane, &refusal.role, Some((refusal.abi, &refusal.syscall)));
    page
}

/// The role's threads and what they could do if taken over, in general and with one `call`.
fn confinement(page: &mut Page, pane: &Pane, role: &Role, call: Option<(Abi, &Text)>) {
    for group in pane.ceilings().iter().filter(|group| group.role == *role) {
        let threads = plural(group.threads, "thread");
        page.heading(format!("Role {role}: {threads} ({})", join(&group.names, ", ")));
        for privileges in &group.privileges {
            page.field("privileges", privileges.describe());
        }
        match &group.filter {
            Filter::None => page.styled_field("filter", "none: any call is allowed", theme::BAD),
            Filter::Lost => page.styled_field("filter", "present, but not recorded", theme::BAD),
            Filter::Known(_) => filter(page, &pane.run, group, call),
        }
    }
}

fn filter(page: &mut Page, run: &Run, group: &RoleCeiling, call: Option<(Abi, &Text)>) {
    let Some((ceiling, (used, open))) = group.ceiling().zip(group.used_of_open()) else { return };
    if let Some((name, rule)) = call.and_then(|(abi, name)| ceiling.calls(abi).get_key_value(name))
    {
        let words = match rule.access {
            Access::Allowed => "allowed with any arguments".to_owned(),
            access => format!("{access}: {rule}"),
        };
        page.field(name, words);
        let rows = run.sightings().iter().map(|seen| &seen.row);
        let made: BTreeSet<&Text> = rows
            .filter(|row| row.role == group.role && row.name == *name && row.filtered)
            .filter(|row| row.outcome != Outcome::Refused)
            .filter_map(|row| row.detail.as_ref())
            .collect();
        let is_made = |detail: &Text| {
            made.iter().any(|made| made.split('/').any(|part| *detail == part) || *made == detail)
        };
        let idle: Vec<_> =
            rule.details().into_iter().flatten().filter(|detail| !is_made(detail)).collect();
        if !idle.is_empty() {
            page.field("", format!("never with {}", some_of(idle, MOST_LISTED)));
        }
    }
    page.field("filter", format!("leaves {} open, of which {used} used", plural(open, "syscall")));
    for weakness in ceiling.weaknesses() {
        page.styled_field("weakness", weakness, theme::BAD);
    }
    if used < open {
        page.field("never used", join(group.never_used(), " "));
    }
}
