//! The list of a run's sandboxes, with which a run that holds several opens.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use observatory_core::{
    analysis::{Item, exposure::Risk, seccomp::Ceiling},
    footprint::{RowStats, Run},
    model::{Abi, Confinement, Millis, Outcome, Phase, Role, Sandbox, SandboxId, StackId, Surface},
};
use observatory_support::phrase::{compact, some_of};
use ratatui::{
    buffer::Buffer,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    text::Line,
};

use super::{
    chrome,
    keys::Action,
    list::List,
    pane::Pane,
    rates::bars,
    sheet::{Cell, Column, Sheet, SheetRow},
    table::{self, Window, put_line},
    theme,
    views::{self, cells},
};

const COLUMNS: [Column; 8] = [
    Column::prose("name"),
    Column::word("runtime").spare(1),
    Column::prose("image").spare(3),
    Column::number("age").spare(4),
    Column::graph("activity").spare(5),
    Column::number("calls/s"),
    Column::number("used/allowed").spare(2),
    Column::prose("new"),
];
/// A bar of a sandbox's graph stands for a second.
const BAR: u64 = 1000;
const BARS: usize = 8;
/// What a sandbox does in its first moments on show is not new.
const SETTLING: u64 = 5000;
/// An item is new for this long.
const NEW_FOR: u64 = 300_000;

/// What one sandbox's rows add up to.
#[derive(Default)]
struct Tally<'a> {
    syscall_rows: Vec<usize>,
    /// The native syscalls with which the guest reached the kernel, itself or through those who serve it.
    used: HashSet<&'a str>,
    /// Its risks that give the guest the host, and then the interfaces of its risky acts.
    alarms: Vec<&'static str>,
    recent: Vec<&'a RowStats>,
    groups: Vec<&'a Confinement>,
}

#[derive(Default)]
pub(crate) struct HostList {
    pub list: List<SandboxId>,
    entries: Vec<(SandboxId, Vec<Cell>)>,
    /// Each sandbox's rate in the last few seconds.
    history: HashMap<SandboxId, VecDeque<u64>>,
    sampled: Millis,
    /// The native syscalls that each stack of filters leaves open.
    open: HashMap<StackId, BTreeSet<String>>,
    calls_per_second: Option<u64>,
    running: usize,
}

impl HostList {
    /// Works the list out again. Call it when the pane has changed.
    pub(crate) fn recompute(&mut self, pane: &Pane) {
        let (run, tallies) = (&pane.run, tally(&pane.run));
        if run.elapsed < self.sampled {
            self.history.clear();
        }
        let is_next_bar = run.elapsed.0 / BAR != self.sampled.0 / BAR;
        self.sampled = run.elapsed;
        self.history.retain(|id, _| tallies.contains_key(id));
        let in_use: HashSet<_> = run.confinement().filter_map(|group| group.stack).collect();
        self.open.retain(|id, _| in_use.contains(id));

        let has_ended = |id| run.sandboxes.get(&id).is_none_or(|it| it.ended.is_some());
        let mut ids = Vec::from_iter(tallies.keys().copied());
        // Each comes straight after the one that it is inside.
        ids.sort_by_cached_key(|&id| {
            Vec::from_iter(
                Vec::from_iter(run.lineage(id)).into_iter().rev().map(|it| (has_ended(it), it)),
            )
        });
        self.running = ids.iter().filter(|&&id| !has_ended(id)).count();
        let outermost = tallies.iter().filter(|(id, _)| run.lineage(**id).count() == 1);
        self.calls_per_second = pane.rate(outermost.flat_map(|(_, it)| &it.syscall_rows).copied());
        self.entries.clear();
        for id in ids {
            let (tally, sandbox) = (&tallies[&id], run.sandboxes.get(&id));
            let rate = pane.rate(tally.syscall_rows.iter().copied());
            let history = self.history.entry(id).or_default();
            if is_next_bar {
                history.push_back(rate.unwrap_or(0));
                history.drain(..history.len().saturating_sub(BARS));
            }
            let graph = Cell::new(bars(history.iter().copied()), theme::ACCENT);
            let cells = vec![
                name(id, sandbox, run.lineage(id).count() - 1),
                Cell::maybe(
                    sandbox.map(|it| it.launcher.as_ref().unwrap_or(&it.runtime)),
                    theme::PLAIN,
                ),
                Cell::maybe(sandbox.and_then(|it| it.image.as_ref()), theme::PLAIN),
                sandbox.map(|it| age(it, run.elapsed)).unwrap_or_default(),
                graph,
                cells::rate(rate),
                self.use_of_ceiling(run, tally),
                news(tally),
            ];
            self.entries.push((id, cells));
        }
    }

    /// Syscalls used and allowed, over all the roles that the guest can reach.
    fn use_of_ceiling(&mut self, run: &Run, tally: &Tally) -> Cell {
        let used = tally.used.len();
        let stacks: Option<BTreeSet<_>> = tally.groups.iter().map(|group| group.stack).collect();
        let Some(stacks) = stacks else {
            return Cell::new(format!("{used}/all"), theme::BAD).valued(u64::MAX);
        };
        if stacks.is_empty() || stacks.iter().any(|id| !run.stacks.contains_key(id)) {
            return Cell::quiet(format!("{used}/?"));
        }
        let native = run.header.host.arch.native_abi();
        for &id in &stacks {
            let open = || {
                Ceiling::of(&run.stacks[&id], native.arch())
                    .open(native)
                    .map(ToString::to_string)
                    .collect()
            };
            self.open.entry(id).or_insert_with(open);
        }
        let is_open = |name: &&&str| stacks.iter().any(|id| self.open[id].contains(**name));
        let allowed = match Vec::from_iter(&stacks)[..] {
            [only] => self.open[only].len(),
            _ => HashSet::<&String>::from_iter(stacks.iter().flat_map(|id| &self.open[id])).len(),
        };
        let used = tally.used.iter().filter(is_open).count();
        Cell::plain(format!("{used}/{allowed}")).valued(allowed as u64)
    }

    fn sheet(&self) -> Sheet<SandboxId> {
        let entries = self.entries.iter().map(|(id, cells)| SheetRow::new(*id, cells.clone()));
        Sheet::new("Sandboxes", &COLUMNS, entries)
            .when_empty("None is running. One that starts will appear here, from its first call.")
    }

    pub(crate) fn act(&mut self, action: Action) {
        self.list.act(action, self.sheet());
    }

    pub(crate) fn selected(&mut self) -> Option<SandboxId> {
        self.list.selected(self.sheet())
    }

    pub(crate) fn draw(&mut self, pane: &Pane, status: &Line, buffer: &mut Buffer) {
        let panes = std::slice::from_ref(pane);
        // A late attach is the usual case here, and the top line has said it.
        let banner = chrome::first_gap(panes).filter(|_| pane.gaps.iter().any(|gap| gap.is_loss()));
        let rows = [Length(1), Length(banner.is_some().into()), Fill(1), Length(1), Length(1)];
        let [header, gap, body, state, keys] = Layout::vertical(rows).areas(buffer.area);
        let (count, state_word) = match pane.has_ended() {
            true => (pane.run.sandboxes.len(), "recorded"),
            false => (self.running, "running"),
        };
        let title =
            format!("{count} {} {state_word}", if count == 1 { "sandbox" } else { "sandboxes" });
        let rate = self.calls_per_second.map(|rate| format!("{} calls/s", compact(rate)));
        let facts = Vec::from_iter(
            rate.into_iter().chain([format!("Linux {}", pane.run.header.host.kernel)]),
        );
        chrome::split_line(&title, &facts, vec![chrome::completeness(panes)], header, buffer);
        put_line(&banner.unwrap_or_default(), gap, buffer);
        let (list, spare) = table::split_spare(&self.sheet(), body, buffer.area);
        self.list.draw(self.sheet(), list, buffer);
        if !spare.is_empty()
            && let Some(id) = self.selected()
        {
            let calls = views::busiest_in(pane, id);
            let height = table::height(&calls).max(table::MIN_BOX_HEIGHT).min(spare.height);
            table::draw(&calls, Window::default(), Rect { height, ..spare }, buffer);
        }
        put_line(status, state, buffer);
        let hints = [("enter", "open"), ("/", "filter"), ("s", "sort"), ("1", "all together")];
        let last = [("?", "help"), ("q", "quit")];
        put_line(&chrome::footer(&self.list.filter, hints, &last, keys.width), keys, buffer);
    }
}

fn tally(run: &Run) -> HashMap<SandboxId, Tally<'_>> {
    let of_risks = |id| {
        let grave = run.risks(id).into_iter().filter(Risk::gives_the_host);
        Tally { alarms: grave.map(|risk| risk.name()).collect(), ..Tally::default() }
    };
    let mut tallies: HashMap<_, _> = run.sandboxes.keys().map(|&id| (id, of_risks(id))).collect();
    let is_exposed =
        |id, role: &Role| run.sandboxes.get(&id).is_none_or(|it| it.traits(role).is_exposed());
    let rows = run.sightings().iter().enumerate().filter(|(_, seen)| seen.count > 0);
    for (index, seen, id) in rows
        .flat_map(|(index, seen)| run.lineage(seen.row.sandbox).map(move |id| (index, seen, id)))
    {
        let row = if id == seen.row.sandbox { &seen.row } else { &seen.row.as_guest_of(id) };
        let tally = tallies.entry(id).or_default();
        if row.surface == Surface::Syscall {
            tally.syscall_rows.push(index);
        }
        let sandbox = run.sandboxes.get(&row.sandbox);
        if let Some(interface) = row.risky_act(sandbox) {
            let name = interface.name.as_str();
            tally.alarms.extend((!tally.alarms.contains(&name)).then_some(name));
        }
        if row.phase != Phase::Workload
            || row.outcome == Outcome::Intercepted
            || !is_exposed(row.sandbox, &row.role)
        {
            continue;
        }
        if row.abi.is_some_and(Abi::is_native) && row.outcome.reached_kernel() {
            tally.used.insert(&seen.row.name);
        }
        let started = sandbox.and_then(|it| it.started).unwrap_or_default();
        if seen.first_seen.0 > started.0.saturating_add(SETTLING)
            && seen.first_seen.0.saturating_add(NEW_FOR) > run.elapsed.0
            && row.surface == Surface::Syscall
            && row.risky_act(sandbox).is_none()
        {
            tally.recent.push(seen);
        }
    }
    // A familiar call that now ends differently has a new row, but is not a new call.
    for tally in tallies.values_mut().filter(|tally| !tally.recent.is_empty()) {
        let oldest = tally.recent.iter().map(|seen| seen.first_seen).min().unwrap_or_default();
        let all = tally.syscall_rows.iter().map(|&index| &run.sightings()[index]);
        let old: HashSet<_> =
            all.filter(|it| it.first_seen < oldest).map(|it| Item::of(&it.row)).collect();
        tally.recent.retain(|seen| !old.contains(&Item::of(&seen.row)));
        tally.recent.sort_by_key(|seen| std::cmp::Reverse(seen.first_seen));
    }
    for group in run.confinement().filter(|group| is_exposed(group.sandbox, &group.role)) {
        tallies.entry(group.sandbox).or_default().groups.push(group);
    }
    tallies
}

fn name(id: SandboxId, sandbox: Option<&Sandbox>, depth: usize) -> Cell {
    let Some(sandbox) = sandbox else { return Cell::quiet("(outside any sandbox)") };
    let style = if sandbox.ended.is_some() { theme::QUIET } else { theme::STRONG };
    let branch = if depth == 0 { String::new() } else { "  ".repeat(depth.min(4) - 1) + "└ " };
    let name = sandbox.name.as_ref().map_or_else(|| format!("sandbox {id}"), ToString::to_string);
    Cell::new(branch + &name, style)
}

/// A sandbox that was already running gets a `>`, since its start was not seen.
fn age(sandbox: &Sandbox, now: Millis) -> Cell {
    let age = now.0.saturating_sub(sandbox.started.unwrap_or_default().0);
    let older = if sandbox.roles_inferred { ">" } else { "" };
    let words = match age / 1000 {
        _ if sandbox.ended.is_some() => return Cell::quiet("ended").valued(0),
        seconds @ 0..120 => format!("{older}{seconds}s"),
        seconds @ 120..7200 => format!("{older}{}m", seconds / 60),
        seconds => format!("{older}{}h", seconds / 3600),
    };
    Cell::plain(words).valued(age)
}

/// Its alarms, and then its latest new calls.
fn news(tally: &Tally) -> Cell {
    let mut seen = HashSet::new();
    let calls = tally
        .recent
        .iter()
        .map(|it| it.row.name.to_string())
        .filter(|name| seen.insert(name.clone()));
    let words = Vec::from_iter(tally.alarms.iter().map(|name| format!("{name}!")).chain(calls));
    let style = if tally.alarms.is_empty() { theme::NEW } else { theme::ALARM };
    Cell::new(some_of(&words, 3), style).valued(words.len() as u64)
}
