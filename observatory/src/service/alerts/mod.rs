//! Decides what is worth a line: the first time that a sandbox goes beyond its baseline, is killed by
//! seccomp, or has a gap.

mod host;
mod in_flight;
mod watched;

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use observatory_capture::session::Caller;
use observatory_core::{
    analysis::{Item, compare::AcceptedUses},
    files::{Record, Tick},
    model::{
        Gap, GapKind, Millis, Outcome, Phase, Row, Sandbox, SandboxId, Surface, TaskChange,
        TaskEvent, Text,
    },
};

use self::{
    host::HostGaps,
    in_flight::InFlight,
    watched::{Finding, Judged, Naming, Progress, Repeat, Watched},
};
use super::{
    baselines::{Baselines, Stage, Verdict},
    event::{Event, Named, Trouble},
    kind::Kind,
    living::Living,
    metrics::Metrics,
    stream::Stream,
};

/// How long a sandbox's findings wait for us to learn its image or program, which decides its
/// baseline, and to read its gates. A virtual machine has neither image nor program.
const NAMING_TIME: Millis = Millis(1000);
/// This many of a sandbox's kills are printed whatever its limit, so that a flood cannot hide them.
const SPARE_KILLS: u64 = 10;

pub(crate) struct Alerts {
    pub baselines: Baselines,
    pub stream: Stream,
    /// The recording that is being written.
    pub recording: Option<Text>,
    metrics: Arc<Metrics>,
    sandboxes: HashMap<SandboxId, Watched>,
    /// The sandboxes whose guest runs, and whose kind is not yet known.
    unsettled: Vec<SandboxId>,
    /// The first program outside any sandbox.
    program: Option<Text>,
    host_gaps: HostGaps,
    in_flight: InFlight,
}

impl Alerts {
    pub(crate) fn new(baselines: Baselines, stream: Stream, metrics: Arc<Metrics>) -> Self {
        Self {
            baselines,
            stream,
            recording: None,
            metrics,
            sandboxes: HashMap::new(),
            unsettled: Vec::new(),
            program: None,
            host_gaps: HostGaps::default(),
            in_flight: InFlight::default(),
        }
    }

    /// `living` has taken the record in already. A row comes with its caller.
    pub(crate) fn notice(&mut self, record: &Record, caller: Option<Caller>, living: &Living) {
        let owners = record.sandbox().map(|id| living.owners(id)).unwrap_or_default();
        let is_own = record.sandbox() == owners.first().copied();
        match record {
            Record::Phase(mark) if mark.phase != Phase::Setup && is_own => {
                self.start_guest(mark.sandbox, living.time(mark.at), living);
            }
            Record::Row(row) if row.outcome == Outcome::Unfinished => {
                self.in_flight.hold(living.last_row(), row.clone(), caller);
            }
            Record::Row(row) => self.row(row, caller, living),
            Record::Task(event)
                if event.sandbox == SandboxId::OUTSIDE && event.command.is_some() =>
            {
                self.program.get_or_insert_with(|| event.name.clone());
            }
            Record::Task(event) if event.change == TaskChange::Exec && is_own => {
                self.exec(event, living)
            }
            Record::Tick(tick) => {
                for (row, caller) in self.in_flight.take_unfinished(tick, &living.in_flight) {
                    self.row(&row, caller, living);
                }
                self.count(tick, living);
            }
            Record::Refusal(refusal) if refusal.action.kills() => {
                for id in owners {
                    self.start_guest(id, Timestamp::now(), living);
                    self.find(id, Finding::Kill(refusal.clone()), living);
                }
            }
            Record::Gap(gap) => {
                self.gap(&Gap { sandbox: owners.first().copied(), ..gap.clone() }, living)
            }
            Record::SandboxEnd { at, sandbox } => self.end(*sandbox, living.time(*at), living),
            _ => {}
        }
    }

    fn row(&mut self, row: &Row, caller: Option<Caller>, living: &Living) {
        for id in living.owners(row.sandbox) {
            let row = if id == row.sandbox { row } else { &row.as_guest_of(id) };
            self.own_row(row, caller.clone(), living);
        }
    }

    fn own_row(&mut self, row: &Row, caller: Option<Caller>, living: &Living) {
        let sandbox = living.description(row.sandbox);
        let is_judged = AcceptedUses::judges(row, sandbox);
        if is_judged || row.phase == Phase::Workload {
            self.start_guest(row.sandbox, Timestamp::now(), living);
        }
        if row.sandbox == SandboxId::OUTSIDE {
            self.program.get_or_insert_with(|| row.role.0.clone());
        }
        // The checks that the kernel makes inside a risky call are reported, or accepted, as that call.
        let during = caller.as_ref().and_then(|caller| caller.during.as_ref());
        let is_part_of_risky_call = matches!(row.surface, Surface::Lsm | Surface::Capability)
            && during.is_some_and(|call| call.risky_act(sandbox).is_some());
        if is_judged && !is_part_of_risky_call {
            self.find(row.sandbox, Finding::Row(row.clone(), caller), living);
        }
    }

    /// Prints a gap of the service's own.
    pub(crate) fn trouble(&mut self, trouble: Trouble, sandbox: Option<Named>) {
        self.metrics.gaps.with_label_values(&[trouble.kind]).inc();
        self.stream.print(&Event::Gap(trouble), Timestamp::now(), sandbox);
    }

    pub(crate) fn maintain(&mut self, living: &Living) {
        for id in std::mem::take(&mut self.unsettled) {
            let Some(watched @ Watched { guest: Some((since, _)), .. }) = self.sandboxes.get(&id)
            else {
                continue;
            };
            let is_named = |it: &Sandbox| {
                Kind::of(it).subject.is_some() || it.program.is_some() && watched.has_own_program()
            };
            let is_known =
                living.description(id).is_some_and(is_named) && living.run.gates.contains_key(&id);
            // Only the next tick says whether any of its reports were lost.
            let waited = Millis(living.elapsed.0.saturating_sub(since.0));
            let is_ready =
                id == SandboxId::OUTSIDE || waited > if is_known { Millis(0) } else { NAMING_TIME };
            if is_ready { self.settle(id, living) } else { self.unsettled.push(id) }
        }
        let in_use = self.sandboxes.values().filter_map(|it| it.judged.as_ref()?.file.as_deref());
        self.baselines.maintain(in_use);
        self.print_held(false);
        self.stream.maintain();
        self.metrics.learning.set(self.baselines.learning().try_into().unwrap_or(i64::MAX));
    }

    /// Judges all that still waits, and says how many lines each running sandbox had left out.
    pub(crate) fn close(&mut self, living: &Living) {
        self.in_flight.close().into_iter().for_each(|(row, caller)| self.row(&row, caller, living));
        std::mem::take(&mut self.unsettled).into_iter().for_each(|id| self.settle(id, living));
        for (&id, watched) in self.sandboxes.iter().filter(|(_, it)| it.left_out > 0) {
            let why = "this sandbox had too many findings to print each";
            let gap = Trouble::new(Trouble::LINES_LEFT_OUT, why).counted(watched.left_out);
            self.stream.print(&Event::Gap(gap), Timestamp::now(), Some(living.named(id)));
        }
    }

    /// Prints the baselines' troubles, and those of the host's gaps that are due, or `all` of them.
    pub(crate) fn print_held(&mut self, all: bool) {
        for trouble in self.baselines.take_troubles() {
            self.trouble(trouble, None);
        }
        for gap in self.host_gaps.release(all) {
            self.stream.print(&Event::Gap(gap), Timestamp::now(), None);
        }
    }

    fn exec(&mut self, event: &TaskEvent, living: &Living) {
        if living.description(event.sandbox).is_some_and(|it| it.traits(&event.role).untrusted) {
            self.sandboxes.entry(event.sandbox).or_default().run(&event.name);
        }
    }

    fn start_guest(&mut self, id: SandboxId, time: Timestamp, living: &Living) {
        let watched = self.sandboxes.entry(id).or_default();
        if watched.guest.is_none() {
            watched.guest = Some((living.elapsed, time));
            self.unsettled.push(id);
        }
    }

    /// Takes the sandbox's kind as it is known now, and judges what was waiting for that.
    fn settle(&mut self, id: SandboxId, living: &Living) {
        let Some(watched) = self.sandboxes.get_mut(&id).filter(|it| it.judged.is_none()) else {
            return;
        };
        let Some((_, time)) = watched.guest else { return };
        let sandbox = living.description(id);
        let kind = match sandbox.map(|sandbox| watched.naming(sandbox)) {
            Some(Naming::Sure(kind)) => Some(kind),
            Some(Naming::Doubtful(kind)) => {
                self.baselines.has(&self.baselines.file_of(&kind, sandbox)).then_some(kind)
            }
            Some(Naming::Lost) => None,
            None => (id == SandboxId::OUTSIDE).then(|| Kind::plain(self.program.clone())),
        };
        let file = kind.as_ref().map(|kind| self.baselines.file_of(kind, sandbox));
        let kind = kind.unwrap_or_else(|| Kind::unknown(sandbox));
        let metrics = self.metrics.of(&kind);
        metrics.calls.inc_by(watched.calls);
        metrics.refusals.inc_by(watched.refusals);
        let stage = self.baselines.stage(file.as_deref(), &kind, sandbox);
        if id != SandboxId::OUTSIDE {
            metrics.started.inc();
            metrics.sandboxes.inc();
            let attached_late = sandbox.is_some_and(|it| it.roles_inferred);
            let event = Event::Started {
                kind: kind.to_string(),
                baseline: file.clone(),
                learning: stage == Stage::Learning,
                attached_late,
                gates_read: living.run.gates.get(&id).is_some_and(|gates| !gates.is_empty()),
                note: attached_late.then_some("attached late: set-up not seen"),
            };
            self.stream.print(&event, time, Some(living.named(id)));
        }
        watched.judged = Some(Judged { kind, file, metrics });
        let waiting = std::mem::take(&mut watched.waiting);
        if let Some(trouble) = stage.trouble() {
            self.report_trouble(id, trouble, living);
        }
        waiting.into_iter().for_each(|finding| self.find(id, finding, living));
    }

    fn end(&mut self, id: SandboxId, time: Timestamp, living: &Living) {
        self.in_flight.forget(id);
        self.settle(id, living);
        let Some(watched) = self.sandboxes.remove(&id) else { return };
        let time = watched.end_time(time);
        // A sandbox that never ran a guest, such as `bwrap --version`, is not worth a line.
        let Some(judged) = watched.judged else { return };
        judged.metrics.sandboxes.dec();
        let Watched { calls, new_items, left_out: lines_left_out, .. } = watched;
        let event = Event::Ended { calls, new_items, lines_left_out };
        self.stream.print(&event, time, Some(living.named(id)));
    }

    fn count(&mut self, tick: &Tick, living: &Living) {
        if !living.run.observes(Surface::Syscall) {
            return;
        }
        for &(id, count) in &tick.counts {
            let Some((sandbox, row)) = living.row(id) else { continue };
            if row.surface != Surface::Syscall || row.outcome == Outcome::Intercepted {
                continue;
            }
            let refused = if row.outcome == Outcome::Refused { count } else { 0 };
            let watched = self
                .sandboxes
                .entry(living.owners(sandbox).first().copied().unwrap_or(sandbox))
                .or_default();
            (watched.calls, watched.refusals) = (watched.calls + count, watched.refusals + refused);
            if let Some(Judged { metrics, .. }) = &watched.judged {
                metrics.calls.inc_by(count);
                metrics.refusals.inc_by(refused);
            }
        }
    }

    fn gap(&mut self, gap: &Gap, living: &Living) {
        // A service often starts after a sandbox or stops before it. That loses no event.
        if matches!(gap.kind, GapKind::LateAttach | GapKind::Interrupted) {
            return;
        }
        let trouble = Trouble::from(gap);
        self.metrics.gaps.with_label_values(&[trouble.kind]).inc();
        match gap.sandbox.filter(|&id| id != SandboxId::OUTSIDE) {
            Some(id) if living.sandboxes.contains_key(&id) => {
                self.sandboxes.entry(id).or_default().has_lost_reports |=
                    gap.kind == GapKind::LostEvents && gap.surface.is_none();
                self.report(id, Finding::Gap(trouble), living);
            }
            Some(id) => {
                self.stream.print(&Event::Gap(trouble), Timestamp::now(), Some(living.named(id)));
            }
            None => {
                if let Some(trouble) = self.host_gaps.pass(trouble) {
                    self.stream.print(&Event::Gap(trouble), Timestamp::now(), None);
                }
            }
        }
    }

    fn find(&mut self, id: SandboxId, finding: Finding, living: &Living) {
        let watched = self.sandboxes.entry(id).or_default();
        let Some(Judged { kind, file, .. }) = &watched.judged else {
            return watched.waiting.push(finding);
        };
        if let Finding::Row(row, _) = &finding {
            let (file, sandbox) = (file.as_deref(), living.description(id));
            match self.baselines.judge(file, kind, row, sandbox, &mut watched.learnt_bytes) {
                Verdict::Accepted => return,
                Verdict::New => {}
                Verdict::NoRoom => {
                    let why = "its baseline has no room to learn more from this sandbox, so its \
                        further items count as new";
                    self.report_trouble(id, Trouble::new(Trouble::NOT_LEARNT, why), living);
                }
            }
        }
        self.report(id, finding, living);
    }

    /// Prints a gap of the service's own that is about one sandbox, unless it is a repeat.
    fn report_trouble(&mut self, id: SandboxId, trouble: Trouble, living: &Living) {
        if self.sandboxes.entry(id).or_default().is_first(Repeat::Gap(trouble.kind, None)) {
            self.trouble(trouble, Some(living.named(id)));
        }
    }

    /// Prints a finding, unless it is a repeat or the sandbox has printed too much.
    fn report(&mut self, id: SandboxId, finding: Finding, living: &Living) {
        let watched = self.sandboxes.entry(id).or_default();
        // Some lines are printed whatever the limit. There are few of them, and a flood must not hide one.
        let (event, is_spared) = match finding {
            Finding::Row(row, caller) => {
                let (sandbox, progress) = (living.description(id), Progress::of(&row));
                let (interface, risky) = (row.interface(), row.risky_act(sandbox));
                let is_news = match risky {
                    Some(interface) => watched.advances(interface, progress),
                    None => watched.is_first(Repeat::Item(Item::of(&row), progress)),
                };
                if !is_news {
                    return;
                }
                watched.new_items += 1;
                watched
                    .judged
                    .iter()
                    .for_each(|it| it.metrics.new_items(interface, risky.is_some()).inc());
                let is_spared = risky.is_some()
                    || interface
                        .is_some_and(|it| watched.is_first(Repeat::Interface(&it.name, progress)));
                (Event::new_item(&row, sandbox, caller.as_ref(), self.recording.clone()), is_spared)
            }
            Finding::Kill(refusal) => {
                watched.judged.iter().for_each(|judged| judged.metrics.kills.inc());
                if !watched.is_first(Repeat::Kill(refusal.role.clone(), refusal.syscall.clone())) {
                    return;
                }
                watched.kills += 1;
                (Event::killed(&refusal), watched.kills <= SPARE_KILLS)
            }
            Finding::Gap(trouble)
                if watched.is_first(Repeat::Gap(trouble.kind, trouble.surface)) =>
            {
                (Event::Gap(trouble), true)
            }
            Finding::Gap(_) => return,
        };
        if is_spared || watched.may_print() {
            let now = Timestamp::now();
            watched.last_finding = Some(now);
            return self.stream.print(&event, now, Some(living.named(id)));
        }
        watched.left_out += 1;
        let why = "this sandbox has too many findings to print each; look in its recording";
        self.report_trouble(id, Trouble::new(Trouble::LINES_LEFT_OUT, why), living);
    }
}
