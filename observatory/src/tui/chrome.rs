//! The parts of a header and a footer that several screens share. However narrow a header gets, it
//! still says if events were lost.

use observatory_core::model::{Gap, GapKind};
use observatory_support::phrase::{plural, shorten};
use ratatui::{
    buffer::Buffer,
    layout::Rect,
    text::{Line, Span},
};

use super::{list::Filter, pane::Pane, table::put_line, theme};

/// A key, and what it does.
pub(crate) type Hint = (&'static str, &'static str);

/// The least that is left for a title, before the header gives up its lesser facts.
pub(crate) const TITLE_WIDTH: usize = 20;

pub(crate) fn completeness(panes: &[Pane]) -> Span<'static> {
    let gaps = || panes.iter().flat_map(|pane| &pane.gaps);
    match gaps().count() {
        _ if panes.is_empty() => Span::default(),
        0 => Span::styled("complete", theme::GOOD),
        _ if gaps().any(|gap| gap.kind == GapKind::Failed) => Span::styled("FAILED", theme::ALARM),
        _ if !gaps().any(Gap::is_loss) => match gaps().any(|gap| gap.kind == GapKind::LateAttach) {
            true => Span::styled("attached late, nothing lost", theme::GOOD),
            false => Span::styled("left early, nothing lost", theme::GOOD),
        },
        count => Span::styled(format!("INCOMPLETE: {}", plural(count, "gap")), theme::ALARM),
    }
}

pub(crate) fn first_gap(panes: &[Pane]) -> Option<Line<'static>> {
    let gaps = panes.iter().flat_map(|pane| pane.gaps.iter().map(move |gap| (pane, gap)));
    // A late attach is expected, and must not hide a loss.
    let (pane, gap) = gaps.min_by_key(|(_, gap)| (gap.kind != GapKind::Failed, !gap.is_loss()))?;
    if !gap.is_loss() {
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
    Some(Line::styled(format!(" ! {whose}{gap}"), theme::BAD))
}

/// A title and as many of its `facts` as fit, with `right` at the far end.
pub(crate) fn split_line(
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

/// The filter being typed; or as many `hints` as fit before the `last` ones.
pub(crate) fn footer(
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
