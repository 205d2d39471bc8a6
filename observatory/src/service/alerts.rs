//! Decides what is worth a line: the first time that a sandbox goes beyond its baseline, is killed by
//! seccomp, or has a gap.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use observatory_core::{
    analysis::{compare::AcceptedUses, exposure::interface_of, item::Item},
    files::recording::{Record, Tick},
    model::{Gap, GapKind, Outcome, Phase, Refusal, Role, Row, SandboxId, Surface, text::Text},
};

use super::{
    baselines::Baselines,
    event::{Event, Line, Named, Trouble},
    kind::Kind,
    living::Living,
    metrics::{KindMetrics, Metrics},
    stream::Stream,
};

/// How long a sandbox's findings wait for us to learn its image or program, which decides its
/// baseline. A virtual machine has neither.
const NAMING_TIME: Duration = Duration::from_secs(1);
/// A sandbox may print this many lines at once, and then one in each [`LINE_INTERVAL`].
const BURST: u64 = 100;
const LINE_INTERVAL: Duration = Duration::from_secs(60);
/// This many of a sandbox's kills are printed whatever that limit, so that a flood cannot hide them.
const SPARE_KILLS: u64 = 10;
/// Past this many findings of one sandbox, an old one may be counted again.
const MAX_REMEMBERED: usize = 10_000;
/// A gap of the whole host is printed again after this long.
const HOST_GAP_INTERVAL: Duration = Duration::from_secs(60);

enum Finding {
    /// A row that may be new.
    Row(Row),
    Kill(Refusal),
    Gap(Trouble),
}

/// What makes two findings the same, so that only the first is printed.
#[derive(PartialEq, Eq, Hash)]
enum Repeat {
    /// With whether it was refused, and whether it was denied: a call that gets further is news again.
    Item(Item, bool, bool),
    Interface(&'static str, bool),
    Kill(Role, Text),
    Gap(&'static str, Option<Surface>),
}

/// A sandbox whose kind is known.
struct Judged {
    kind: Kind,
    file: String,
    metrics: KindMetrics,
}

#[derive(Default)]
struct Watched {
    judged: Option<Judged>,
    /// When we learnt that its guest runs, and when that began.
    guest: Option<(Instant, Timestamp)>,
    /// The findings from before its kind was known.
    waiting: Vec<Finding>,
    seen: HashSet<Repeat>,
    calls: u64,
    refusals: u64,
    kills: u64,
    new_items: u64,
    /// When it may again print a full [`BURST`]. Each line puts this off by one [`LINE_INTERVAL`].
    refilled_at: Option<Instant>,
    left_out: u64,
    /// The time on the last finding that was printed.
    last_finding: Option<Timestamp>,
}

impl Watched {
    fn is_first(&mut self, repeat: Repeat) -> bool {
        if self.seen.len() == MAX_REMEMBERED {
            self.seen.retain(|repeat| !matches!(repeat, Repeat::Item(..)));
        }
        self.seen.insert(repeat)
    }

    fn may_print(&mut self) -> bool {
        let now = Instant::now();
        let refilled_at = self.refilled_at.map_or(now, |at| at.max(now)) + LINE_INTERVAL;
        let is_allowed = (refilled_at - now).as_secs() <= BURST * LINE_INTERVAL.as_secs();
        if is_allowed {
            self.refilled_at = Some(refilled_at);
        }
        is_allowed
    }

    /// The time for the `ended` line. A finding has the time when it was noticed, which may be after
    /// the last task exited, and no line may say that the sandbox ended before that.
    fn end_time(&self, exited: Timestamp) -> Timestamp {
        self.last_finding.map_or(exited, |noticed| noticed.max(exited))
    }
}

pub struct Alerts {
    pub baselines: Baselines,
    pub stream: Stream,
    metrics: Arc<Metrics>,
    sandboxes: HashMap<SandboxId, Watched>,
    /// Those whose guest runs, and whose kind is not yet known.
    unsettled: Vec<SandboxId>,
    /// The first program outside any sandbox.
    program: Option<Text>,
    host_gaps: HashMap<(GapKind, Option<Surface>), Instant>,
}

impl Alerts {
    pub fn new(baselines: Baselines, stream: Stream, metrics: Arc<Metrics>) -> Self {
        let (sandboxes, unsettled, host_gaps) = Default::default();
        Self { baselines, stream, metrics, sandboxes, unsettled, program: None, host_gaps }
    }

    /// `living` has taken the record in already.
    pub fn notice(&mut self, record: &Record, living: &Living) {
        match record {
            Record::Phase(mark) if mark.phase != Phase::Setup => {
                self.start_guest(mark.sandbox, living.time(mark.at));
            }
            Record::Row(row) if row.phase == Phase::Workload => {
                self.start_guest(row.sandbox, Timestamp::now());
                if row.sandbox == SandboxId::OUTSIDE {
                    self.program.get_or_insert_with(|| row.role.0.clone());
                }
                let sandbox = living.description(row.sandbox);
                if AcceptedUses::judges(row, sandbox) {
                    self.find(row.sandbox, Finding::Row(row.clone()), living);
                }
            }
            Record::Task(event)
                if event.sandbox == SandboxId::OUTSIDE && event.command.is_some() =>
            {
                self.program.get_or_insert_with(|| event.name.clone());
            }
            Record::Tick(tick) => self.count(tick, living),
            Record::Refusal(refusal) if refusal.action.kills() => {
                self.start_guest(refusal.sandbox, Timestamp::now());
                self.find(refusal.sandbox, Finding::Kill(refusal.clone()), living);
            }
            Record::Gap(gap) => self.gap(gap, living),
            Record::SandboxEnd { at, sandbox } => self.end(*sandbox, living.time(*at), living),
            _ => {}
        }
    }

    /// Prints a gap of the service's own.
    pub fn trouble(&mut self, trouble: Trouble) {
        self.metrics.gaps.with_label_values(&[trouble.kind]).inc();
        self.stream.print(&Line::new(&Event::Gap(trouble), Timestamp::now(), None));
    }

    pub fn reload(&mut self) {
        self.baselines.reload();
        self.report_broken_baselines("what it said before stays in force");
        log::warn!("read the baselines again");
    }

    pub fn maintain(&mut self, living: &Living) {
        for id in std::mem::take(&mut self.unsettled) {
            let Some((since, _)) = self.sandboxes.get(&id).and_then(|it| it.guest) else {
                continue;
            };
            let is_named = match living.description(id) {
                Some(sandbox) => {
                    Kind::of(sandbox).subject.is_some() || since.elapsed() > NAMING_TIME
                }
                None => id == SandboxId::OUTSIDE,
            };
            if is_named { self.settle(id, living) } else { self.unsettled.push(id) }
        }
        self.report_broken_baselines("its kind is learnt again, and the file is left as it is");
        self.stream.report_dropped();
        self.metrics.learning.set(self.baselines.learning().try_into().unwrap_or(i64::MAX));
    }

    pub fn settle_all(&mut self, living: &Living) {
        std::mem::take(&mut self.unsettled).into_iter().for_each(|id| self.settle(id, living));
    }

    fn report_broken_baselines(&mut self, consequence: &str) {
        for error in self.baselines.take_errors() {
            let why = format!("a baseline cannot be read, so {consequence}: {error:#}");
            self.trouble(Trouble::new(Trouble::BROKEN_BASELINE, why));
        }
    }

    fn start_guest(&mut self, id: SandboxId, time: Timestamp) {
        let watched = self.sandboxes.entry(id).or_default();
        if watched.guest.is_none() {
            watched.guest = Some((Instant::now(), time));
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
        let kind = sandbox.map_or_else(|| Kind::plain(self.program.clone()), Kind::of);
        let (file, metrics) = (kind.file_name(), self.metrics.of(&kind));
        metrics.calls.inc_by(watched.calls);
        metrics.refusals.inc_by(watched.refusals);
        let learning = self.baselines.is_learning(&file, &kind, sandbox);
        if id != SandboxId::OUTSIDE {
            metrics.started.inc();
            metrics.sandboxes.inc();
            let attached_late = sandbox.is_some_and(|it| it.roles_inferred);
            let note = attached_late.then_some("attached late: set-up not seen");
            let (kind, baseline) = (kind.to_string(), file.clone());
            let event = Event::Started { kind, baseline, learning, attached_late, note };
            self.stream.print(&Line::new(&event, time, Some(Named::new(id, sandbox))));
        }
        watched.judged = Some(Judged { kind, file, metrics });
        for finding in std::mem::take(&mut watched.waiting) {
            self.find(id, finding, living);
        }
    }

    fn end(&mut self, id: SandboxId, time: Timestamp, living: &Living) {
        self.settle(id, living);
        let Some(watched) = self.sandboxes.remove(&id) else { return };
        let time = watched.end_time(time);
        // One that never ran a guest, as `bwrap --version`, is not worth a line.
        let Some(judged) = watched.judged else { return };
        judged.metrics.sandboxes.dec();
        let Watched { calls, new_items, left_out: lines_left_out, .. } = watched;
        let event = Event::Ended { calls, new_items, lines_left_out };
        self.stream.print(&Line::new(&event, time, Some(Named::new(id, living.description(id)))));
        let files =
            || self.sandboxes.values().filter_map(|it| Some(it.judged.as_ref()?.file.as_str()));
        let in_use = std::cell::LazyCell::new(|| HashSet::<&str>::from_iter(files()));
        self.baselines.trim(|file| in_use.contains(file));
    }

    fn count(&mut self, tick: &Tick, living: &Living) {
        for &(id, count) in &tick.counts {
            let Some((sandbox, row)) = living.row(id) else { continue };
            if row.surface != Surface::Syscall || row.outcome == Outcome::Intercepted {
                continue;
            }
            let refused = if row.outcome == Outcome::Refused { count } else { 0 };
            let watched = self.sandboxes.entry(sandbox).or_default();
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
        match gap.sandbox.filter(|&id| living.description(id).is_some()) {
            Some(id) => self.report(id, Finding::Gap(trouble), living),
            None => {
                let key = (gap.kind, gap.surface);
                if self.host_gaps.get(&key).is_none_or(|last| last.elapsed() > HOST_GAP_INTERVAL) {
                    self.host_gaps.insert(key, Instant::now());
                    self.stream.print(&Line::new(&Event::Gap(trouble), Timestamp::now(), None));
                }
            }
        }
    }

    fn find(&mut self, id: SandboxId, finding: Finding, living: &Living) {
        let watched = self.sandboxes.entry(id).or_default();
        let Some(Judged { kind, file, .. }) = &watched.judged else {
            return watched.waiting.push(finding);
        };
        let is_news = match &finding {
            Finding::Row(row) => self.baselines.is_new(file, kind, row, living.description(id)),
            Finding::Kill(_) | Finding::Gap(_) => true,
        };
        if is_news {
            self.report(id, finding, living);
        }
    }

    /// Prints a finding, unless it is a repeat or the sandbox has printed too much.
    fn report(&mut self, id: SandboxId, finding: Finding, living: &Living) {
        let watched = self.sandboxes.entry(id).or_default();
        // Some lines are printed whatever the limit. There are few of them, and a flood must not hide one.
        let (event, is_spared) = match finding {
            Finding::Row(row) => {
                let (is_refused, interface) = (row.outcome == Outcome::Refused, interface_of(&row));
                let is_denied = matches!(row.errno.as_deref(), Some("EPERM" | "EACCES"));
                if !watched.is_first(Repeat::Item(Item::of(&row), is_refused, is_denied)) {
                    return;
                }
                watched.new_items += 1;
                watched.judged.iter().for_each(|judged| judged.metrics.new_items.inc());
                let is_spared =
                    interface.is_some_and(|it| watched.is_first(Repeat::Interface(it, is_refused)));
                (Event::new_item(&row, interface), is_spared)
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
            let sandbox = Named::new(id, living.description(id));
            let now = Timestamp::now();
            watched.last_finding = Some(now);
            return self.stream.print(&Line::new(&event, now, Some(sandbox)));
        }
        watched.left_out += 1;
        if watched.left_out == 1 {
            let why =
                "this sandbox has too many findings to print each; its recording has them all";
            self.metrics.gaps.with_label_values(&[Trouble::LINES_LEFT_OUT]).inc();
            self.report(id, Finding::Gap(Trouble::new(Trouble::LINES_LEFT_OUT, why)), living);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandbox_does_not_end_before_its_last_finding() {
        let [early, late] = [1, 2].map(|second| Timestamp::from_second(second).unwrap());
        let noticed = |last_finding| Watched { last_finding, ..Watched::default() };
        assert_eq!(noticed(Some(late)).end_time(early), late);
        assert_eq!(noticed(Some(early)).end_time(late), late);
        assert_eq!(noticed(None).end_time(early), early);
    }
}
