//! Lists the sandboxes that are running, and lets the user choose one.
//!
//! No command uses it, since `top` has its own list. It is part of the released library.

use std::{ops::ControlFlow, time::Duration};

use anyhow::Result;
use observatory_core::model::text::Text;
use ratatui::{
    buffer::Buffer,
    layout::{
        Constraint::{Fill, Length},
        Layout,
    },
};

use super::{
    chrome,
    keys::Action,
    list::List,
    screen::{self, Screen},
    sheet::{Cell, Column, Entry, Sheet},
    table,
    terminal::Terminal,
    theme,
};

const RESCAN: Duration = Duration::from_secs(2);

/// A running sandbox.
#[derive(PartialEq)]
pub struct Choice {
    pub pid: u32,
    pub runtime: Text,
    pub version: Option<Text>,
    /// Its container's id, or its command line.
    pub name: Text,
    pub threads: usize,
    pub filtered_threads: usize,
}

type Find<'a> = &'a mut dyn FnMut() -> Result<Vec<Choice>>;

/// Shows what `find` finds, again every few seconds. It returns the chosen pid, if any.
pub fn pick(find: Find) -> Result<Option<u32>> {
    let mut picker = Picker::new(find)?;
    screen::show(Terminal::open()?, &mut picker)?;
    Ok(picker.chosen)
}

pub struct Picker<'a> {
    find: Find<'a>,
    choices: Vec<Choice>,
    age: Duration,
    list: List<u32>,
    pub(super) chosen: Option<u32>,
}

impl<'a> Picker<'a> {
    pub fn new(find: Find<'a>) -> Result<Self> {
        let choices = find()?;
        Ok(Self { find, choices, age: Duration::ZERO, list: List::default(), chosen: None })
    }

    fn sheet(&self) -> Sheet<u32> {
        const COLUMNS: [Column; 5] = [
            Column::number("pid"),
            Column::prose("engine"),
            Column::prose("version").spare(2),
            Column::word("seccomp"),
            Column::prose("name").spare(1),
        ];
        let entry = |choice: &Choice| {
            let filter = match (choice.filtered_threads, choice.threads) {
                (0, _) => Cell::new("NO FILTER", theme::ALARM),
                (some, all) if some < all => {
                    Cell::new(format!("{some} of {all} threads"), theme::BAD)
                }
                _ => Cell::new("filtered", theme::GOOD),
            };
            let cells = [
                Cell::plain(choice.pid).valued(choice.pid.into()),
                Cell::new(&choice.runtime, theme::STRONG),
                choice.version.as_ref().map_or_else(|| Cell::quiet("not known"), Cell::plain),
                filter,
                Cell::plain(&choice.name),
            ];
            Entry::new(choice.pid, cells)
        };
        Sheet::new("Sandboxes on this host", &COLUMNS, self.choices.iter().map(entry)).when_empty(
            "None is running; one that starts will appear here. To follow a sandbox from its first \
             call, use `observatory top --next RUNTIME` or `observatory top -- COMMAND`.",
        )
    }
}

impl Screen for Picker<'_> {
    fn refresh(&mut self, passed: Duration) -> Result<bool> {
        self.age += passed;
        if self.age < RESCAN {
            return Ok(false);
        }
        self.age = Duration::ZERO;
        let before = std::mem::replace(&mut self.choices, (self.find)()?);
        Ok(before != self.choices)
    }

    fn is_typing(&self) -> bool {
        self.list.filter.typing
    }

    fn act(&mut self, action: Action) -> ControlFlow<()> {
        match action {
            Action::Open => self.chosen = self.list.selected(self.sheet()),
            _ => self.list.act(action, self.sheet()),
        }
        if self.chosen.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn draw(&mut self, buffer: &mut Buffer) {
        let [body, keys] = Layout::vertical([Fill(1), Length(1)]).areas(buffer.area);
        self.list.draw(self.sheet(), body, buffer);
        let hints = [("enter", "watch"), ("↑↓", "move"), ("/", "filter"), ("s", "sort")];
        let footer = chrome::footer(&self.list.filter, hints, &[("q", "quit")], keys.width);
        table::put_line(&footer, keys, buffer);
    }
}
