//! Where everything goes on the live and replayed screens.
//!
//! ```text
//!  header: what is watched                          complete or not
//!  the first gap, while there is one
//!  tabs
//!  ╭ summary ─────╮╭ summary ─╮ ┐
//!  ╰──────────────╯╰──────────╯ │ once for each run, side by side;
//!  ╭ list ────────────────────╮ │ an overlay takes the place of all
//!  ╰──────────────────────────╯ ┘
//!  status, or a replay's time line
//!  keys
//! ```

use std::ops::Range;

use ratatui::{
    buffer::Buffer,
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
};

use super::{
    app::{App, Overlay},
    chrome,
    page::{Page, Scroll},
    pages,
    sheet::Sheet,
    table::{self, Window},
};

const MIN_PANE_WIDTH: u16 = 40;
/// From this width on, two summaries stand beside each other.
const WIDE: u16 = 110;
const ASIDE_WIDTH: u16 = 42;
/// A box with its titles and two entries.
const MIN_BOX_HEIGHT: u16 = 5;

pub fn draw(app: &mut App, buffer: &mut Buffer) {
    let banner = chrome::first_gap(&app.panes);
    let rows =
        [Length(1), Length(banner.is_some().into()), Length(1), Fill(1), Length(1), Length(1)];
    let [header, gap, tabs, body, status, keys] = Layout::vertical(rows).areas(buffer.area);
    chrome::header(app, header, buffer);
    table::put_line(&banner.unwrap_or_default(), gap, buffer);
    table::put_line(&chrome::tabs(app.view, tabs.width), tabs, buffer);
    table::put_line(&chrome::status(app, status.width), status, buffer);
    table::put_line(&chrome::keys(app, keys.width), keys, buffer);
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
        chrome::pane_header(pane, focused, title, buffer);
        let (panels, order) = (app.panels(pane), app.order());
        let rest = summaries(&panels.summaries, rest, buffer);
        let cursor = app.cursors.entry((index, app.view)).or_default();
        cursor.draw(&panels.list, order, focused, rest, buffer);
    }
}

/// Draws those that fit in the upper half of `area`, and returns what is left of it.
fn summaries(sheets: &[Sheet<()>], area: Rect, buffer: &mut Buffer) -> Rect {
    let room = (area.height / 2 + 1).min(area.height.saturating_sub(MIN_BOX_HEIGHT));
    let mut used = 0;
    if let [main, aside] = sheets
        && area.width >= WIDE
        && room >= MIN_BOX_HEIGHT
    {
        used = table::height(main).max(table::height(aside)).min(room);
        let row = Rect { height: used, ..area };
        let [left, right] = Layout::horizontal([Fill(1), Length(ASIDE_WIDTH)]).areas(row);
        table::draw(main, Window::default(), left, buffer);
        table::draw(aside, Window::default(), right, buffer);
    } else {
        for sheet in sheets {
            let height = table::height(sheet).min(room - used);
            if height < MIN_BOX_HEIGHT.min(table::height(sheet)) {
                break;
            }
            table::draw(
                sheet,
                Window::default(),
                Rect { y: area.y + used, height, ..area },
                buffer,
            );
            used += height;
        }
    }
    Rect { y: area.y + used, height: area.height - used, ..area }
}
