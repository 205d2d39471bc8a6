//! The screen of a comparison: its verdict and caveats, above the changes.

use std::ops::ControlFlow;

use anyhow::Result;
use observatory_core::{
    analysis::compare::{Certainty, Comparison, Sign, Verdict},
    output::ChangeLine,
};
use ratatui::{
    buffer::Buffer,
    layout::{
        Constraint::{Fill, Length},
        Layout,
    },
    text::{Line, Span},
};

use super::{
    chrome,
    keys::Action,
    list::List,
    page::{Page, Scroll},
    screen::{self, Screen},
    sheet::{Cell, Column, Sheet, SheetRow},
    table,
    terminal::Terminal,
    theme,
};

/// Shows a comparison until the user quits. With `all`, it opens with nothing folded away.
pub(crate) fn diff(comparison: &Comparison, all: bool) -> Result<()> {
    screen::show(Terminal::open()?, &mut Diff::new(comparison, all))
}

pub(crate) struct Diff<'a> {
    comparison: &'a Comparison,
    all: bool,
    /// A row's subject is its whole wording.
    list: List<String>,
    overlay: Option<(Page, Scroll)>,
}

impl<'a> Diff<'a> {
    pub(crate) fn new(comparison: &'a Comparison, all: bool) -> Self {
        Self { comparison, all, list: List::default(), overlay: None }
    }

    fn sheet(&self) -> Sheet<String> {
        const COLUMNS: [Column; 4] = [
            Column::prose("where"),
            Column::word("±"),
            Column::prose("item"),
            Column::prose("evidence").spare(1),
        ];
        let lines = self.comparison.lines(self.all);
        let entries = lines.iter().map(entry);
        let title = if self.all { "All changes" } else { "Stable changes" };
        Sheet::new(title, &COLUMNS, entries).when_empty("none")
    }

    fn verdict(&self) -> Page {
        let Comparison { notes, blind_spots, .. } = self.comparison;
        let mut page = Page::new("Verdict");
        page.line(self.comparison.conclusion(), theme::STRONG);
        blind_spots.iter().for_each(|spot| page.line(format!("Not seen in {spot}"), theme::BAD));
        notes.iter().for_each(|note| page.line(note, theme::PLAIN));
        for line in self.comparison.footer(self.all, "the key a") {
            page.line(line, theme::QUIET);
        }
        page
    }

    /// The verdict again, since its box may be too short for every caveat.
    fn help(&self) -> Page {
        let mut page = self.verdict();
        page.heading(&self.comparison.title);
        page.field("+ - ~", "added, removed, changed");
        page.field("stable", "in every run of one side and no run of the other");
        page.field(
            "In CI",
            "observatory check NEW.obs --baseline FILE fails on stable growth only",
        );
        page
    }
}

fn entry(line: &ChangeLine) -> SheetRow<String> {
    let ChangeLine { heading, sign, item, note, certainty } = line;
    let style = match (certainty, sign) {
        (Certainty::Stable, Sign::Added) => theme::NEW,
        (Certainty::Stable, Sign::Removed) => theme::GOOD,
        (Certainty::Stable, Sign::Changed) => theme::ACCENT,
        _ => theme::QUIET,
    };
    let cells = [
        Cell::plain(heading),
        Cell::new(sign.symbol(), style),
        Cell::new(item, style),
        Cell::quiet(note),
    ];
    SheetRow::new(format!("{heading}: {sign} {item}: {note}"), cells)
}

impl Screen for Diff<'_> {
    fn is_typing(&self) -> bool {
        self.list.filter.typing
    }

    fn act(&mut self, action: Action) -> ControlFlow<()> {
        match (action, &mut self.overlay) {
            (Action::Move(motion), Some((_, scroll))) => scroll.travel(motion),
            (Action::Back | Action::Open | Action::Help, Some(_)) => self.overlay = None,
            (_, Some(_)) => {}
            (Action::Help, None) => self.overlay = Some((self.help(), Scroll::default())),
            (Action::ShowAll, None) => self.all ^= true,
            (Action::Open, None) => {
                let page =
                    self.list.selected(self.sheet()).map(|it| Page::of_words("In full", &it));
                self.overlay = page.map(|page| (page, Scroll::default()));
            }
            (_, None) => self.list.act(action, self.sheet()),
        }
        ControlFlow::Continue(())
    }

    fn draw(&mut self, buffer: &mut Buffer) {
        let [header, body, keys] =
            Layout::vertical([Length(1), Fill(1), Length(1)]).areas(buffer.area);
        chrome::split_line(&self.comparison.title, &[], self.headline().spans, header, buffer);
        let hints: &[_] = if let Some((page, scroll)) = &mut self.overlay {
            scroll.draw(page, body, buffer);
            &[("esc", "back"), ("↑↓", "scroll")]
        } else {
            let verdict = self.verdict();
            let height = verdict.height(body.width).min(body.height * 2 / 5);
            let [above, below] = Layout::vertical([Length(height), Fill(1)]).areas(body);
            Scroll::default().draw(&verdict, above, buffer);
            self.list.draw(self.sheet(), below, buffer);
            &[("a", "all"), ("/", "filter"), ("s", "sort"), ("enter", "in full")]
        };
        let last = [("?", "verdict"), ("q", "quit")];
        let footer = chrome::footer(&self.list.filter, hints.iter().copied(), &last, keys.width);
        table::put_line(&footer, keys, buffer);
    }

    fn headline(&self) -> Line<'static> {
        let Comparison { verdict, blind_spots, .. } = self.comparison;
        let style = match verdict {
            Verdict::Same | Verdict::Within => theme::GOOD,
            Verdict::Differs | Verdict::Grew => theme::NEW,
            Verdict::Inconclusive => theme::ALARM,
        };
        let caveat = (!blind_spots.is_empty()).then(|| Span::styled(" · INCOMPLETE", theme::ALARM));
        [Span::styled(verdict.to_string(), style)].into_iter().chain(caveat).collect()
    }
}
