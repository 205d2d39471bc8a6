//! The lines above and below a view. However narrow they get, they still say if events were lost.

use std::collections::BTreeSet;

use observatory_core::{
    model::{Gap, GapKind, Phase, Surface, text::Text},
    output::report::{
        describe,
        format::{compact, duration, join, plural},
        shorten,
    },
};
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    text::{Line, Span},
};
use strum::VariantArray;

use super::{
    Replay,
    app::{App, Overlay, Source},
    list::Filter,
    pane::Pane,
    rates::scale,
    table::put_line,
    theme,
    views::{View, cells},
};

/// A key, and what it does.
pub type Hint = (&'static str, &'static str);

/// The least that is left for a title, before the header gives up its lesser facts.
const TITLE_WIDTH: usize = 20;

/// Attaching late or detaching early shortens the recording, but loses no event within it.
pub fn is_loss(gap: &Gap) -> bool {
    !matches!(
        (gap.kind, gap.phase),
        (GapKind::LateAttach, Some(Phase::Setup)) | (GapKind::Interrupted, Some(Phase::Teardown))
    )
}

pub fn completeness(panes: &[Pane]) -> Span<'static> {
    let gaps = || panes.iter().flat_map(|pane| &pane.gaps);
    match gaps().count() {
        _ if panes.is_empty() => Span::default(),
        0 => Span::styled("complete", theme::GOOD),
        _ if gaps().any(|gap| gap.kind == GapKind::Failed) => Span::styled("FAILED", theme::ALARM),
        _ if !gaps().any(is_loss) => match gaps().any(|gap| gap.kind == GapKind::LateAttach) {
            true => Span::styled("attached late, nothing lost", theme::GOOD),
            false => Span::styled("left early, nothing lost", theme::GOOD),
        },
        count => Span::styled(format!("INCOMPLETE: {}", plural(count, "gap")), theme::ALARM),
    }
}

pub fn first_gap(panes: &[Pane]) -> Option<Line<'static>> {
    let gaps = panes.iter().flat_map(|pane| pane.gaps.iter().map(move |gap| (pane, gap)));
    // A late attach is expected, and must not hide a loss.
    let (pane, gap) = gaps.min_by_key(|(_, gap)| (gap.kind != GapKind::Failed, !is_loss(gap)))?;
    if !is_loss(gap) {
        let is_late = gap.kind == GapKind::LateAttach;
        let words =
            if is_late { " attached late: set-up not seen" } else { " left early: end not seen" };
        return Some(Line::styled(words, theme::QUIET));
    }
    let whose = if panes.len() > 1 {
        format!("{}: ", shorten(&pane.title(), TITLE_WIDTH))
    } else {
        String::new()
    };
    Some(Line::styled(format!(" ! {whose}{}", describe::gap(gap)), theme::BAD))
}

pub fn header(app: &App, area: Rect, buffer: &mut Buffer) {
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

pub fn pane_header(pane: &Pane, focused: bool, area: Rect, buffer: &mut Buffer) {
    let title = format!("{}{}", if focused { "▸ " } else { "" }, pane.title());
    let verdict = vec![completeness(std::slice::from_ref(pane))];
    split_line(&title, &facts(pane)[..2], verdict, area, buffer);
}

/// The most telling first.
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

/// A title and as many of its `facts` as fit, with `right` at the far end.
pub fn split_line(
    title: &str,
    facts: &[String],
    right: Vec<Span>,
    area: Rect,
    buffer: &mut Buffer,
) {
    let right = Line::from(right);
    let right_width = u16::try_from(right.width() + 1).unwrap_or(u16::MAX).min(area.width);
    let left_width = (area.width - right_width).saturating_sub(1);
    put_line(&right, Rect { x: area.right() - right_width, width: right_width, ..area }, buffer);

    let room = usize::from(left_width).saturating_sub(1);
    let least = Span::raw(title).width().min(TITLE_WIDTH);
    let tail = |count: usize| {
        Span::raw(facts[..count].iter().fold(String::new(), |all, fact| all + " · " + fact))
    };
    let tail = (0..=facts.len())
        .rev()
        .map(tail)
        .find(|tail| tail.width() + least <= room)
        .unwrap_or_default();
    let title = Span::styled(format!(" {}", shorten(title, room - tail.width())), theme::STRONG);
    put_line(&Line::from_iter([title, tail]), Rect { width: left_width, ..area }, buffer);
}

/// Where the names do not all fit, only the current view has its name.
pub fn tabs(current: View, width: u16) -> Line<'static> {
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

pub fn status(app: &App, width: u16) -> Line<'static> {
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

pub fn keys(app: &App, width: u16) -> Line<'static> {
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

/// The filter being typed; or as many `hints` as fit before the `last` ones.
pub fn footer(
    filter: &Filter,
    hints: impl IntoIterator<Item = Hint>,
    last: &[Hint],
    width: u16,
) -> Line<'static> {
    let spans = |(key, does): Hint| {
        [Span::styled(format!(" {key}"), theme::ACCENT.bold()), Span::raw(format!(" {does} "))]
    };
    if filter.typing {
        let typed = [
            Span::raw(format!(" /{}", filter.text)),
            Span::styled(" ", theme::SELECTED),
            Span::raw("  "),
        ];
        let hints = [("enter", "keep"), ("esc", "clear"), ("!word", "leaves out")];
        return typed.into_iter().chain(hints.into_iter().flat_map(spans)).collect();
    }
    let cost = |&hint: &Hint| spans(hint).iter().map(Span::width).sum::<usize>();
    let mut used: usize = last.iter().map(cost).sum();
    let fitting = hints.into_iter().take_while(|hint| {
        used += cost(hint);
        used <= width.into()
    });
    fitting.chain(last.iter().copied()).flat_map(spans).collect()
}
