//! Draws a [`Sheet`] in a box, giving up the least useful columns when width is short.

use ratatui::{
    buffer::Buffer,
    layout::Rect,
    style::Style,
    text::Line,
    widgets::{Block, BorderType, Padding, Paragraph, Widget, Wrap},
};
use unicode_width::UnicodeWidthStr;

use super::{
    sheet::{Cell, Column, Content, Sheet},
    theme,
};

/// What the borders and their padding take from a box's width.
pub(crate) const FRAME_WIDTH: u16 = 4;
/// A box with its titles and two entries.
pub(crate) const MIN_BOX_HEIGHT: u16 = 5;
/// In a window of this height or more, a short list leaves room for the detail of its selected row.
const TALL: u16 = 30;
const GUTTER: usize = 2;
/// Prose and graphs shrink to these widths before any column is dropped.
const READABLE: usize = 20;
const GLANCEABLE: usize = 10;
/// And to this width when there is no column left to drop.
const CRAMPED: usize = 4;

/// The part of a sheet to draw.
#[derive(Clone, Copy, Default)]
pub(crate) struct Window {
    pub offset: usize,
    pub selected: Option<usize>,
    /// A column that the entries are sorted by, and the arrow for its title.
    pub sorted: Option<(usize, char)>,
}

pub(crate) fn frame(title: &str) -> Block<'static> {
    Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(theme::QUIET)
        .padding(Padding::horizontal(1))
        .title(Line::styled(format!(" {title} "), theme::STRONG.not_dim()))
}

/// The height at which nothing is hidden.
pub(crate) fn height<S>(sheet: &Sheet<S>) -> u16 {
    let lines = 3 + sheet.entries.len() + sheet.notes.len();
    u16::try_from(lines).unwrap_or(u16::MAX)
}

/// The part of `area` that a list takes, and the part that it can spare, which may be empty.
pub(crate) fn split_spare<S>(list: &Sheet<S>, area: Rect, window: Rect) -> (Rect, Rect) {
    let height = height(list).max(MIN_BOX_HEIGHT);
    let spare = area.height.saturating_sub(height);
    if window.height < TALL || spare < MIN_BOX_HEIGHT {
        return (area, Rect::default());
    }
    (Rect { height, ..area }, Rect { y: area.y + height, height: spare, ..area })
}

/// How many entries fit in a box of this height.
pub(crate) fn capacity<S>(sheet: &Sheet<S>, height: u16) -> u16 {
    height.saturating_sub(3 + note_lines(sheet, height))
}

/// Notes take at most a third of the box, unless the entries leave more.
fn note_lines<S>(sheet: &Sheet<S>, box_height: u16) -> u16 {
    let wanted = u16::try_from(sheet.notes.len()).unwrap_or(u16::MAX);
    let short = height(sheet).saturating_sub(box_height);
    wanted.saturating_sub(short).max(wanted.min(box_height.saturating_sub(2) / 3))
}

pub(crate) fn draw<S>(sheet: &Sheet<S>, window: Window, area: Rect, buffer: &mut Buffer) {
    let total = sheet.entries.len();
    let shown = window.offset..total.min(window.offset + usize::from(capacity(sheet, area.height)));
    let mut block = frame(&sheet.title);
    if shown.len() < total {
        let place = format!(" {}-{} of {total} ", shown.start + 1, shown.end);
        block = block.title_bottom(Line::from(place).right_aligned());
    }
    let inner = block.inner(area);
    block.render(area, buffer);
    let notes = usize::from(note_lines(sheet, area.height));
    for (note, row) in sheet.notes.iter().take(notes).rev().zip(inner.rows().rev()) {
        put_line(note, row, buffer);
    }
    if total == 0 {
        let text = Paragraph::new(sheet.when_empty.as_str()).wrap(Wrap { trim: true });
        let height = inner.height.saturating_sub(note_lines(sheet, area.height));
        return text.render(Rect { height, ..inner }, buffer);
    }

    let titles: Vec<Cell> = (sheet.columns.iter().enumerate())
        .map(|(index, column)| match window.sorted {
            Some((sorted, arrow)) if sorted == index => {
                Cell::new(format!("{}{arrow}", column.title), theme::STRONG)
            }
            _ => Cell::quiet(column.title),
        })
        .collect();
    let widths = fit(sheet, &titles, window.sorted.map(|(column, _)| column), inner.width.into());
    let mut rows = inner.rows();
    if let Some(row) = rows.next() {
        put_cells(&titles, &sheet.columns, &widths, row, buffer);
    }
    for (index, row) in shown.zip(rows) {
        put_cells(&sheet.entries[index].cells, &sheet.columns, &widths, row, buffer);
        if window.selected == Some(index) {
            let bar = Style::reset().patch(theme::SELECTED);
            buffer.set_style(Rect { x: row.x - 1, width: row.width + 2, ..row }, bar);
        }
    }
}

/// The width of each column; 0 for one that is not drawn.
fn fit<S>(sheet: &Sheet<S>, titles: &[Cell], sorted: Option<usize>, room: usize) -> Vec<usize> {
    let columns = &sheet.columns;
    let mut widths: Vec<usize> = (0..columns.len())
        .map(|index| {
            let widest = sheet.entries.iter().map(|entry| entry.cells[index].text.width()).max();
            widest
                .filter(|&width| width > 0)
                .map_or(0, |w| w.max(titles[index].text.width()).min(room))
        })
        .collect();
    let can_shrink =
        |index: usize| matches!(columns[index].content, Content::Prose | Content::Graph);
    let needed = |widths: &[usize], shrunk: bool| {
        let drawn = widths.iter().enumerate().filter(|(_, width)| **width > 0);
        let capped = drawn.map(|(index, &width)| match columns[index].content {
            Content::Prose if shrunk => width.min(READABLE),
            Content::Graph if shrunk => width.min(GLANCEABLE),
            _ => width,
        });
        capped.map(|width| width + GUTTER).sum::<usize>().saturating_sub(GUTTER)
    };
    while needed(&widths, true) > room {
        let sparest = (0..columns.len())
            .filter(|&index| widths[index] > 0 && columns[index].spare > 0 && sorted != Some(index))
            .max_by_key(|&index| columns[index].spare);
        let Some(index) = sparest else { break };
        widths[index] = 0;
    }
    while needed(&widths, false) > room {
        let widest = (0..columns.len())
            .filter(|&index| can_shrink(index) && widths[index] > CRAMPED)
            .max_by_key(|&index| {
                (
                    columns[index].content == Content::Graph && widths[index] > GLANCEABLE,
                    widths[index],
                )
            });
        let Some(index) = widest else { break };
        widths[index] -= 1;
    }
    widths
}

fn put_cells(cells: &[Cell], columns: &[Column], widths: &[usize], row: Rect, buffer: &mut Buffer) {
    let mut x = usize::from(row.x);
    for ((cell, column), &width) in cells.iter().zip(columns).zip(widths) {
        let left = usize::from(row.right()).saturating_sub(x);
        // Half a number would be a wrong number.
        if width == 0 || left == 0 || (column.content == Content::Number && width > left) {
            continue;
        }
        let (text, indent) = match column.content {
            Content::Number => (cell.text.as_str(), width.saturating_sub(cell.text.width())),
            Content::Graph => (last_chars(&cell.text, width), 0),
            Content::Word | Content::Prose => (cell.text.as_str(), 0),
        };
        let narrow = |n: usize| u16::try_from(n).unwrap_or(u16::MAX);
        let place = Rect::new(narrow(x + indent), row.y, narrow(width.min(left) - indent), 1);
        put_line(&Line::styled(text, cell.style), place, buffer);
        x += width + GUTTER;
    }
}

fn last_chars(text: &str, count: usize) -> &str {
    text.char_indices().rev().take(count).last().map_or("", |(start, _)| &text[start..])
}

/// Draws one line, ending it with `…` if it had to be cut.
pub(crate) fn put_line(line: &Line, place: Rect, buffer: &mut Buffer) {
    if place.is_empty() {
        return;
    }
    if line.width() <= place.width.into() {
        buffer.set_line(place.x, place.y, line, place.width);
    } else {
        let (x, y) = buffer.set_line(place.x, place.y, line, place.width - 1);
        buffer.set_string(x, y, "…", theme::QUIET);
    }
}
