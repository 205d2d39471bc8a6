//! The bars above and below a view on the live and replayed screens: header, tabs, status and keys.

use std::collections::BTreeSet;

use observatory_core::model::{Surface, Text};
use observatory_support::phrase::{compact, duration, join};
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    text::{Line, Span},
};
use strum::VariantArray;

use super::{
    Replay,
    app::{App, Overlay, Source},
    chrome::{Hint, TITLE_WIDTH, completeness, footer, split_line},
    pane::Pane,
    rates::scale,
    theme,
    views::{View, cells},
};

pub(crate) fn header(app: &App, area: Rect, buffer: &mut Buffer) {
    let mut right = vec![completeness(&app.panes)];
    if let Source::Live(feed) = &app.source
        && feed.recording().is_some()
    {
        right.push(Span::styled(" ● rec", theme::ALARM));
    }
    let surfaces = |pane: &Pane| BTreeSet::from_iter(pane.unobserved.iter().map(|it| it.surface));
    let unobserved = app.panes.iter().map(|pane| surfaces(pane).len()).max();
    if let Some(count @ 1..) = unobserved.filter(|_| usize::from(area.width) >= 3 * TITLE_WIDTH) {
        right.insert(1, Span::styled(format!(" · {count} not observed"), theme::QUIET));
    }
    match &app.panes[..] {
        [] => split_line("observatory", &[], right, area, buffer),
        [pane] => split_line(&pane.title(), &facts(pane), right, area, buffer),
        panes => {
            let place = format!("run {} of {}", app.focus + 1, panes.len());
            let scenario = panes[app.focus].run.header.scenario.iter().map(Text::to_string);
            let facts: Vec<_> = [place].into_iter().chain(scenario).collect();
            split_line(&join(panes.iter().map(Pane::title), ", "), &facts, right, area, buffer);
        }
    }
}

pub(crate) fn pane_header(pane: &Pane, focused: bool, area: Rect, buffer: &mut Buffer) {
    let title = format!("{}{}", if focused { "▸ " } else { "" }, pane.title());
    let verdict = vec![completeness(std::slice::from_ref(pane))];
    split_line(&title, &facts(pane)[..2], verdict, area, buffer);
}

/// What a header says of a run, most important first: a narrow one drops the last.
fn facts(pane: &Pane) -> Vec<String> {
    let run = &pane.run;
    let stage = match run.phases.last() {
        _ if pane.has_ended() => "ended".to_owned(),
        Some(mark) => cells::stage(mark.phase, mark.step.as_ref()),
        None => "running".to_owned(),
    };
    let rows = run.sightings().iter().enumerate();
    let syscalls = rows.filter(|(_, seen)| seen.row.surface == Surface::Syscall);
    let rate = pane.rate(syscalls.map(|(index, _)| index));
    let rate = rate.map(|rate| format!("{} calls/s", compact(rate)));
    let scenario = run.header.scenario.as_ref().map(Text::to_string);
    [stage, duration(run.elapsed)].into_iter().chain(rate).chain(scenario).collect()
}

/// Where the names do not all fit, only the current view has its name.
pub(crate) fn tabs(current: View, width: u16) -> Line<'static> {
    let line = |named: bool, gap: &str| {
        let tab = |(&view, number): (&View, u32)| {
            let (digit, name) = match view == current {
                true => (theme::SELECTED.bold(), theme::SELECTED.bold()),
                false => (theme::ACCENT, theme::PLAIN),
            };
            let words = if named || view == current { format!(" {view}") } else { String::new() };
            [
                Span::raw(gap.to_owned()),
                Span::styled(number.to_string(), digit),
                Span::styled(words, name),
            ]
        };
        Line::from_iter(View::VARIANTS.iter().zip(1..).flat_map(tab))
    };
    let fitting =
        [line(true, "  "), line(true, " ")].into_iter().find(|line| line.width() <= width.into());
    fitting.unwrap_or_else(|| line(false, " "))
}

pub(crate) fn status(app: &App, width: u16) -> Line<'static> {
    if let Some((words, style)) = &app.message {
        return Line::styled(format!(" {words}"), *style);
    }
    match &app.source {
        Source::Replay(replay) => time_line(replay, app.paused, width),
        Source::Live(feed) => {
            let file = feed
                .recording()
                .map(|path| format!("recording to {}", Text::from(path.display().to_string())));
            let printed = feed.output().filter(|output| output.printed() > 0);
            let printed = printed.map(|_| "o shows its output".to_owned());
            let facts = [app.status.to_string()].into_iter().chain(printed).chain(file);
            let pause = if app.paused { " PAUSED (still counting)" } else { "" };
            Line::from_iter([
                Span::styled(pause, theme::NEW),
                format!(" {}", join(facts, " · ")).into(),
            ])
        }
    }
}

fn time_line(replay: &Replay, paused: bool, width: u16) -> Line<'static> {
    let state = match paused {
        _ if replay.is_over() => " ended   ",
        true => " PAUSED  ",
        false => " playing ",
    };
    let (position, length) = (replay.position(), replay.length());
    let total = duration(length);
    let digits = total.len().max("999 ms".len());
    let times = format!(" {:>digits$} of {total} · {}× ", duration(position), replay.speed());
    let track = usize::from(width).saturating_sub(state.len() + times.chars().count());
    let done = usize::try_from(scale(track as u64, position.0, length.0)).unwrap_or(track);
    Line::from_iter([
        Span::styled(state, theme::STRONG),
        Span::styled("━".repeat(done), theme::ACCENT),
        Span::styled("─".repeat(track - done), theme::QUIET),
        Span::raw(times),
    ])
}

pub(crate) fn keys(app: &App, width: u16) -> Line<'static> {
    let (is_live, steerable, moving) = match &app.source {
        Source::Live(feed) => (true, feed.can_steer(), !app.paused),
        Source::Replay(replay) => (false, false, !app.paused && !replay.is_over()),
    };
    let space = ("space", if moving { "pause" } else { "play" });
    let counts = matches!(app.view, View::Overview | View::Syscalls | View::Hooks);
    let offers: &[(bool, Hint)] = match &app.overlay {
        Some((overlay, _)) => &[
            (true, ("esc", "back")),
            (true, ("↑↓", "scroll")),
            (matches!(overlay, Overlay::Trace(_)), space),
            (steerable && counts && matches!(overlay, Overlay::Detail(_)), ("t", "trace")),
        ],
        None => &[
            (app.has_host_list(), ("esc", "sandboxes")),
            (app.panes.len() > 1, ("tab", "run")),
            (!is_live, ("←→", "seek")),
            (true, space),
            (true, ("/", "filter")),
            (true, ("s", "sort")),
            (matches!(app.view, View::Ceiling | View::Tree | View::Events), ("a", "all")),
            (counts, ("p", "phase")),
            (counts, ("m", "mark")),
            (counts && steerable, ("t", "trace")),
            (true, ("enter", "detail")),
            (counts && app.view != View::Overview, ("n", "new")),
            (steerable, ("r", "record")),
            (app.panes.len() > 1, ("z", "zoom")),
        ],
    };
    let hints = offers.iter().filter(|(offered, _)| *offered).map(|(_, hint)| *hint);
    footer(&app.filter, hints, &[("?", "help"), ("q", "quit")], width)
}
