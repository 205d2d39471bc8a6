//! Cells and wordings that several views and pages share.

use std::collections::BTreeMap;

use observatory_core::{
    analysis::seccomp::{Filter, RoleCeiling},
    model::{Millis, Outcome, Phase, PrimitiveVerdict, Row, Surface, Text, Unobserved},
};
use observatory_support::phrase::{compact, duration, join, number, plural};
use ratatui::{style::Style, text::Line};

use crate::tui::{
    item::{Item, Since},
    pane::Pane,
    rates::scale,
    sheet::Cell,
    theme,
};

const BAR_WIDTH: u64 = 10;

pub(crate) fn count(count: u64) -> Cell {
    Cell::plain(number(count)).valued(count)
}

pub(crate) fn tally(count: usize) -> Cell {
    self::count(count as u64)
}

/// Padded, so that columns stand still while rates change.
pub(crate) fn rate(rate: Option<u64>) -> Cell {
    let Some(rate) = rate else { return Cell::default() };
    let style = if rate == 0 { theme::QUIET } else { theme::PLAIN };
    Cell::new(format!("{:>5}", compact(rate)), style).valued(rate)
}

pub(crate) fn time(Millis(at): Millis) -> Cell {
    Cell::quiet(format!("{}:{:02}.{:03}", at / 60_000, at / 1000 % 60, at % 1000)).valued(at)
}

/// `workload/files`.
pub(crate) fn stage(phase: Phase, step: Option<&Text>) -> String {
    step.map_or_else(|| phase.to_string(), |step| format!("{phase}/{step}"))
}

/// What the run's new items are new since.
pub(crate) fn since(pane: &Pane) -> Option<String> {
    match pane.since() {
        Since::Nothing => None,
        Since::Setup => Some("since set-up".into()),
        Since::Mark(at, _) => Some(format!("since the mark at {}", duration(at))),
    }
}

/// How a row ended: `ok`, `ENOENT`, `REFUSED (trap)`.
pub(crate) fn ending(row: &Row) -> String {
    match (row.outcome, &row.errno, row.action) {
        (Outcome::Refused, Some(errno), _) => format!("REFUSED ({errno})"),
        (Outcome::Refused, None, Some(action)) => format!("REFUSED ({action})"),
        (Outcome::Refused, None, None) => "REFUSED".into(),
        (_, Some(errno), _) => errno.to_string(),
        (outcome, ..) => outcome.to_string(),
    }
}

pub(crate) fn ending_style(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Refused => theme::ALARM,
        Outcome::Error | Outcome::Ok | Outcome::Entered => theme::PLAIN,
        Outcome::Intercepted | Outcome::Unfinished => theme::QUIET,
    }
}

/// All that did not simply succeed, gravest first. It sorts by refusals and errors.
pub(crate) fn troubles(item: &Item) -> Cell {
    const GRAVEST_FIRST: [Outcome; 4] =
        [Outcome::Refused, Outcome::Error, Outcome::Intercepted, Outcome::Unfinished];
    let mut endings = BTreeMap::<(usize, String), u64>::new();
    let mut failures = 0_u64;
    for seen in item.sightings() {
        let Some(rank) = GRAVEST_FIRST.iter().position(|&known| known == seen.row.outcome) else {
            continue;
        };
        let (words, count) = match seen.in_flight {
            0 => (ending(&seen.row), seen.count),
            in_flight => ("in flight".to_owned(), in_flight),
        };
        if matches!(seen.row.outcome, Outcome::Refused | Outcome::Error) {
            failures = failures.saturating_add(count);
        }
        let total = endings.entry((rank, words)).or_default();
        *total = total.saturating_add(count);
    }
    let style = endings.keys().next().map(|(rank, _)| ending_style(GRAVEST_FIRST[*rank]));
    let words = endings.iter().map(|((_, words), count)| format!("{} {words}", compact(*count)));
    Cell::new(join(words, ", "), style.unwrap_or_default()).valued(failures)
}

/// `14/46` and a bar: how many of the syscalls that a filter leaves open were used.
pub(crate) fn use_of_ceiling(group: Option<&RoleCeiling>) -> [Cell; 2] {
    let Some((used, open)) = group.and_then(RoleCeiling::used_of_open) else {
        let words = match group.map(|group| &group.filter) {
            None => Cell::quiet("not known"),
            Some(Filter::None) => Cell::new("no filter", theme::BAD),
            Some(_) => Cell::new("filter lost", theme::ALARM),
        };
        return [words, Cell::default()];
    };
    let filled = scale(BAR_WIDTH, used as u64, open as u64).max(u64::from(used > 0));
    let bar: String = (0..BAR_WIDTH).map(|cell| if cell < filled { '■' } else { '·' }).collect();
    [Cell::plain(format!("{used}/{open}")), Cell::new(bar, theme::ACCENT)]
}

/// Red where the guest reaches the host's own implementation.
pub(crate) fn verdict(verdict: PrimitiveVerdict) -> Cell {
    use PrimitiveVerdict::*;
    let style = match verdict {
        Direct => theme::ALARM,
        HostRefused | Relayed => theme::BAD,
        Filtered | Contained | Absent => theme::GOOD,
        Unknown | Skipped => theme::QUIET,
    };
    Cell::new(verdict, style)
}

/// Says what a view has left out, and how to see it.
pub(crate) fn folded(count: usize, noun: &str) -> Option<Line<'static>> {
    let words = format!("{} of the runtime folded; press a to show all", plural(count, noun));
    (count > 0).then(|| Line::styled(words, theme::QUIET))
}

/// Names those of the `wanted` surfaces that were not observed, in whole or in part.
pub(crate) fn unobserved(pane: &Pane, wanted: impl Fn(Surface) -> bool) -> Option<Line<'static>> {
    let missing = pane.unobserved.iter().filter(|missing| wanted(missing.surface));
    let surfaces = Unobserved::briefly(missing)?;
    Some(Line::styled(format!("not observed: {surfaces} (view 8 says why)"), theme::ACCENT))
}
