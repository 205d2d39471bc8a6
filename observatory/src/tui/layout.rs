//! Where everything goes on the live and replayed screens.
//!
//! ```text
//!  header: what is watched                          complete or not
//!  the first gap, while there is one
//!  tabs
//!  ╭ summary ─────╮╭ more ────╮ ┐
//!  ╰──────────────╯╰──────────╯ │ once for each run, side by side;
//!  ╭ list ────────╮╭ more ────╮ │ an overlay takes the place of all
//!  ╰──────────────╯╰──────────╯ ┘
//!  status, or a replay's time line
//!  keys
//! ```

use std::{
    ops::{ControlFlow, Range},
    time::Duration,
};

use anyhow::Result;
use ratatui::{
    buffer::Buffer,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    text::Line,
};

use super::{
    app::{App, Overlay},
    bars, chrome,
    keys::Action,
    page::{Page, Scroll},
    pages,
    screen::Screen,
    sheet::Sheet,
    table::{self, MIN_BOX_HEIGHT, Window},
};

impl Screen for App<'_> {
    fn refresh(&mut self, passed: Duration) -> Result<bool> {
        self.catch_up(passed)
    }

    fn is_typing(&self) -> bool {
        self.filter.typing || self.host.list.filter.typing
    }

    fn act(&mut self, action: Action) -> ControlFlow<()> {
        self.respond(action);
        ControlFlow::Continue(())
    }

    fn draw(&mut self, buffer: &mut Buffer) {
        self.mark_drawn();
        if self.shows_host_list() && self.overlay.is_none() {
            let status = bars::status(self, buffer.area.width);
            return self.host.draw(&self.panes[0], &status, buffer);
        }
        draw(self, buffer);
    }

    fn headline(&self) -> Line<'static> {
        chrome::completeness(&self.panes).into()
    }
}

const MIN_PANE_WIDTH: u16 = 40;
/// From this width on, every summary but the first stands in a column to the right.
const WIDE: u16 = 110;
const ASIDE_WIDTH: u16 = 44;

fn draw(app: &mut App, buffer: &mut Buffer) {
    let banner = chrome::first_gap(&app.panes);
    let rows =
        [Length(1), Length(banner.is_some().into()), Length(1), Fill(1), Length(1), Length(1)];
    let [header, gap, tabs, body, status, keys] = Layout::vertical(rows).areas(buffer.area);
    bars::header(app, header, buffer);
    table::put_line(&banner.unwrap_or_default(), gap, buffer);
    table::put_line(&bars::tabs(app.view, tabs.width), tabs, buffer);
    table::put_line(&bars::status(app, status.width), status, buffer);
    table::put_line(&bars::keys(app, keys.width), keys, buffer);
    match (&mut app.overlay, app.panes.get(app.focus)) {
        (Some((Overlay::Help, scroll)), _) => scroll.draw(&pages::help(), body, buffer),
        (Some((Overlay::Output(output), scroll)), _) => {
            scroll.draw(&pages::output(output), body, buffer)
        }
        (Some((Overlay::Trace(trace), scroll)), _) => trace.draw(scroll, body, buffer),
        (Some((Overlay::Detail(subject), scroll)), Some(pane)) => {
            scroll.draw(&pages::detail(pane, subject), body, buffer);
        }
        (_, Some(_)) => panes(app, body, buffer),
        (_, None) => {
            Scroll::default().draw(&Page::of_words("Starting", "Nothing runs yet."), body, buffer);
        }
    }
}

/// As many panes as fit, among them the one in focus.
fn visible(app: &App, width: u16) -> Range<usize> {
    let fit = if app.zoomed { 1 } else { usize::from(width / MIN_PANE_WIDTH) };
    let count = fit.clamp(1, app.panes.len());
    let first = (app.focus / count * count).min(app.panes.len() - count);
    first..first + count
}

fn panes(app: &mut App, body: Rect, buffer: &mut Buffer) {
    let visible = visible(app, body.width);
    let columns = Layout::horizontal(visible.clone().map(|_| Fill(1))).split(body);
    for (index, &column) in visible.zip(columns.iter()) {
        let (pane, focused) = (&app.panes[index], index == app.focus);
        let is_one_of_many = app.panes.len() > 1;
        let [title, rest] =
            Layout::vertical([Length(is_one_of_many.into()), Fill(1)]).areas(column);
        bars::pane_header(pane, focused, title, buffer);
        let (panels, order) = (app.panels(pane), app.order());
        // Beside others, a list keeps its half even if it is short, so that the boxes line up.
        let list_height = if is_one_of_many { u16::MAX } else { table::height(&panels.list) };
        let rest = summaries(&panels.summaries, list_height, rest, buffer);
        let cursor = app.cursors.entry((index, app.view)).or_default();
        let (list, spare) = table::split_spare(&panels.list, rest, buffer.area);
        cursor.draw(&panels.list, order, focused, list, buffer);
        if let Some(subject) = cursor.selected(&panels.list).filter(|_| !spare.is_empty()) {
            let page = pages::detail(pane, subject);
            let height = page.height(spare.width).min(spare.height);
            Scroll::default().draw(&page, Rect { height, ..spare }, buffer);
        }
    }
}

/// Draws as many summaries as fit, and returns the room that is left for the list.
fn summaries(sheets: &[Sheet<()>], list_height: u16, area: Rect, buffer: &mut Buffer) -> Rect {
    let (above, area) = match sheets {
        [first, more @ ..] if area.width >= WIDE && !more.is_empty() => {
            let [left, right] = Layout::horizontal([Fill(1), Length(ASIDE_WIDTH)]).areas(area);
            stack(more, right, true, buffer);
            (std::slice::from_ref(first), left)
        }
        all => (all, area),
    };
    let for_list = list_height.min(area.height / 2).max(MIN_BOX_HEIGHT);
    let room = Rect { height: area.height.saturating_sub(for_list), ..area };
    let used = stack(above, room, false, buffer);
    Rect { y: area.y + used, height: area.height - used, ..area }
}

/// Draws sheets one under another while there is room, and returns the height that they took.
fn stack(sheets: &[Sheet<()>], area: Rect, fill: bool, buffer: &mut Buffer) -> u16 {
    let mut used = 0;
    for (index, sheet) in sheets.iter().enumerate() {
        let (wanted, left) = (table::height(sheet), area.height - used);
        if left < wanted.min(MIN_BOX_HEIGHT) {
            break;
        }
        let is_last = index + 1 == sheets.len() || left.saturating_sub(wanted) < MIN_BOX_HEIGHT;
        let height = if fill && is_last { left } else { wanted.min(left) };
        table::draw(sheet, Window::default(), Rect { y: area.y + used, height, ..area }, buffer);
        used += height;
    }
    used
}
