//! Lists the sandboxes that are running, and lets the user choose one.

use std::{ops::ControlFlow, time::Duration};

use anyhow::Result;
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
use crate::text::Text;

const RESCAN: Duration = Duration::from_secs(2);

/// A running sandbox, and the `target` that stands for it.
#[derive(PartialEq)]
pub struct Choice<T> {
    pub target: T,
    pub pid: u32,
    pub engine: Text,
    pub version: Option<Text>,
    pub name: Option<Text>,
    /// Whether it is filtered, in words.
    pub filter: Text,
    /// Whether those words are a warning.
    pub is_open: bool,
    pub command: Text,
}

type Find<'a, T> = &'a mut dyn FnMut() -> Result<Vec<Choice<T>>>;

/// Shows what `find` finds, again every few seconds. `None` if the user quits without choosing.
pub fn pick<T: Clone + PartialEq>(find: Find<T>) -> Result<Option<T>> {
    let mut picker = Picker::new(find)?;
    screen::show(Terminal::open()?, &mut picker)?;
    Ok(picker.chosen)
}

pub struct Picker<'a, T> {
    find: Find<'a, T>,
    choices: Vec<Choice<T>>,
    age: Duration,
    list: List<T>,
    pub(super) chosen: Option<T>,
}

impl<'a, T: Clone + PartialEq> Picker<'a, T> {
    pub fn new(find: Find<'a, T>) -> Result<Self> {
        let choices = find()?;
        Ok(Self { find, choices, age: Duration::ZERO, list: List::default(), chosen: None })
    }

    fn sheet(&self) -> Sheet<T> {
        const COLUMNS: [Column; 6] = [
            Column::number("pid"),
            Column::prose("engine"),
            Column::prose("version").spare(2),
            Column::prose("name").spare(1),
            Column::word("filter"),
            Column::prose("command").spare(3),
        ];
        let entry = |choice: &Choice<T>| {
            let cells = [
                Cell::plain(choice.pid).valued(choice.pid.into()),
                Cell::new(&choice.engine, theme::STRONG),
                Cell::maybe(choice.version.as_ref(), theme::PLAIN),
                Cell::maybe(choice.name.as_ref(), theme::PLAIN),
                Cell::new(&choice.filter, if choice.is_open { theme::ALARM } else { theme::GOOD }),
                Cell::quiet(&choice.command),
            ];
            Entry::new(choice.target.clone(), cells)
        };
        Sheet::new("Sandboxes on this host", &COLUMNS, self.choices.iter().map(entry)).when_empty(
            "None is running; one that starts will appear here. To follow a sandbox from its first \
             call, use `observatory top --next RUNTIME` or `observatory top -- COMMAND`.",
        )
    }
}

impl<T: Clone + PartialEq> Screen for Picker<'_, T> {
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
