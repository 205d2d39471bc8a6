//! What is remembered of one sandbox, to know its kind and to keep its lines within their budget.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use observatory_capture::session::Caller;
use observatory_core::{
    analysis::{Item, exposure::Interface},
    model::{Millis, Outcome, Refusal, Role, Row, Sandbox, Surface, Text},
};

use crate::service::{
    event::Trouble,
    kind::{Kind, is_launcher},
    metrics::KindMetrics,
};

/// A sandbox may print this many lines at once, and then one in each [`LINE_INTERVAL`].
const BURST: u64 = 100;
const LINE_INTERVAL: Duration = Duration::from_secs(60);
/// Past this many findings of one sandbox, an old one may be counted again.
const MAX_REMEMBERED: usize = 10_000;

pub(crate) enum Finding {
    /// A row that may be new.
    Row(Row, Option<Caller>),
    Kill(Refusal),
    Gap(Trouble),
}

/// How far a call got. One that gets further is news again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Progress {
    Stopped,
    Denied,
    Through,
}

impl Progress {
    pub(crate) fn of(row: &Row) -> Self {
        match (row.outcome, row.errno.as_deref()) {
            (Outcome::Refused | Outcome::Intercepted, _) => Self::Stopped,
            (_, Some("EPERM" | "EACCES")) => Self::Denied,
            _ => Self::Through,
        }
    }
}

/// What makes two findings the same, so that only the first is printed.
#[derive(PartialEq, Eq, Hash)]
pub(crate) enum Repeat {
    Item(Item, Progress),
    Interface(&'static str, Progress),
    Kill(Role, Text),
    Gap(&'static str, Option<Surface>),
}

/// A sandbox that has been given its baseline.
pub(crate) struct Judged {
    pub kind: Kind,
    /// The name of that baseline. `None` if the kind is unknown.
    pub file: Option<String>,
    pub metrics: KindMetrics,
}

/// How well we know a sandbox's kind.
pub(crate) enum Naming {
    Sure(Kind),
    /// Its image or its first program may have been lost, so this must not become a new kind.
    Doubtful(Kind),
    Lost,
}

#[derive(Default)]
pub(crate) struct Watched {
    pub judged: Option<Judged>,
    /// The last tick before we learnt that its guest runs, and when the guest began.
    pub guest: Option<(Millis, Timestamp)>,
    /// The first program of its guest that is no launcher or, until there is one, the last launcher.
    program: Option<Text>,
    pub has_lost_reports: bool,
    /// The findings from before its kind was known.
    pub waiting: Vec<Finding>,
    seen: HashSet<Repeat>,
    /// The furthest that it was reported to get at each risky interface.
    risky: HashMap<&'static str, Progress>,
    pub calls: u64,
    pub refusals: u64,
    pub kills: u64,
    pub new_items: u64,
    /// How much it has added to its kind's baseline.
    pub learnt_bytes: usize,
    /// When it may again print a full [`BURST`]. Each line puts this off by one [`LINE_INTERVAL`].
    refilled_at: Option<Instant>,
    pub left_out: u64,
    /// The time on the last finding that was printed.
    pub last_finding: Option<Timestamp>,
}

impl Watched {
    /// Its guest has started a program.
    pub(crate) fn run(&mut self, program: &Text) {
        if !self.has_own_program() {
            self.program = Some(program.clone());
        }
    }

    pub(crate) fn has_own_program(&self) -> bool {
        self.program.as_deref().is_some_and(|program| !is_launcher(program))
    }

    /// Whether this is its first risky act at the interface, or gets further than those before.
    pub(crate) fn advances(&mut self, interface: &'static Interface, progress: Progress) -> bool {
        let advances = self.risky.get(&*interface.name).is_none_or(|&known| known < progress);
        self.risky.extend(advances.then_some((&*interface.name, progress)));
        advances
    }

    pub(crate) fn naming(&self, sandbox: &Sandbox) -> Naming {
        let kind = Kind::of(sandbox);
        // The guest of a virtual machine, or of runsc, runs no program on the host.
        let runs_programs = sandbox.roles.iter().flatten().any(|(_, traits)| traits.untrusted);
        let (kind, is_doubtful) = match (&kind.subject, &self.program) {
            (None, None) if runs_programs => return Naming::Lost,
            // Its description is not complete, so a container's image may be missing too.
            (None, Some(_)) => (
                Kind { subject: self.program.clone(), ..kind },
                self.has_lost_reports
                    || sandbox.container_id.is_some() && sandbox.program.is_none(),
            ),
            _ => (kind, self.has_lost_reports && sandbox.image.is_none()),
        };
        if is_doubtful { Naming::Doubtful(kind) } else { Naming::Sure(kind) }
    }

    pub(crate) fn is_first(&mut self, repeat: Repeat) -> bool {
        if self.seen.len() == MAX_REMEMBERED {
            self.seen.retain(|repeat| !matches!(repeat, Repeat::Item(..)));
        }
        self.seen.insert(repeat)
    }

    pub(crate) fn may_print(&mut self) -> bool {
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
    pub(crate) fn end_time(&self, exited: Timestamp) -> Timestamp {
        self.last_finding.map_or(exited, |noticed| noticed.max(exited))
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
