//! One row's live events: the latest of them, above the functions that led to them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use observatory_core::model::{Row, Text};
use observatory_support::phrase::{number, plural};
use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
};

use super::{
    Stream, Traced,
    page::{Page, Scroll},
    theme,
};

/// More than any window shows.
const KEPT_EVENTS: usize = 100;
const KEPT_PATHS: usize = 200;

pub(crate) struct Trace {
    stream: Box<dyn Stream>,
    what: String,
    latest: VecDeque<Text>,
    paths: BTreeMap<Vec<Text>, u64>,
    events: u64,
    lost: u64,
}

impl Trace {
    pub(crate) fn new(row: &Row, stream: Box<dyn Stream>) -> Self {
        let what = format!("{} {}", row.role, row.call());
        Self { stream, what, latest: VecDeque::new(), paths: BTreeMap::new(), events: 0, lost: 0 }
    }

    /// Takes in the events that have come. While `frozen` they are counted, but the list stands.
    pub(crate) fn refresh(&mut self, frozen: bool) {
        for Traced { line, stack } in self.stream.drain() {
            self.events += 1;
            if self.paths.len() < KEPT_PATHS || self.paths.contains_key(&stack) {
                *self.paths.entry(stack).or_default() += 1;
            }
            if !frozen {
                self.latest.push_back(line);
            }
        }
        self.latest.drain(..self.latest.len().saturating_sub(KEPT_EVENTS));
        self.lost = self.stream.lost();
    }

    pub(crate) fn draw(&self, scroll: &mut Scroll, area: Rect, buffer: &mut Buffer) {
        let [above, below] = Layout::vertical([Constraint::Fill(1); 2]).areas(area);
        Scroll::following().draw(&self.events_page(), above, buffer);
        scroll.draw(&self.paths_page(), below, buffer);
    }

    fn events_page(&self) -> Page {
        let lost = match self.lost {
            0 => "none lost".to_owned(),
            lost => format!("{} LOST", number(lost)),
        };
        let mut page =
            Page::new(format!("{} · {lost} · {}", plural(self.events, "event"), self.what));
        self.latest.iter().for_each(|line| page.line(line, theme::PLAIN));
        if self.events == 0 {
            page.line("waiting for the next one; earlier events were only counted", theme::QUIET);
        }
        page
    }

    fn paths_page(&self) -> Page {
        let mut page = Page::new("Called from, innermost first");
        let mut paths = Vec::from_iter(&self.paths);
        paths.sort_by_key(|(_, count)| Reverse(**count));
        for (stack, &count) in paths {
            page.field(format!("{} ×", number(count)), stack.first().map_or("no stack", |it| it));
            stack.iter().skip(1).for_each(|caller| page.field("", caller));
        }
        if let others @ 1.. = self.events - self.paths.values().sum::<u64>() {
            page.field(
                format!("{} ×", number(others)),
                format!("past the first {KEPT_PATHS} paths"),
            );
        }
        page
    }
}
