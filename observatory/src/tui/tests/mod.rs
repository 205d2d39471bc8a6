//! Drives the screens with keys and without a terminal. tests/tui.rs drives the real binary.

mod behaviour;
mod host;
mod priority;
mod replay;
pub(crate) mod sample;
mod screens;

use std::{cell::RefCell, rc::Rc, time::Duration};

use anyhow::Result;
use observatory_core::{
    files::Record,
    footprint::Run,
    model::{Row, Text},
};
use ratatui::{
    buffer::Buffer,
    crossterm::event::{Event, KeyCode},
    layout::Rect,
};

use self::sample::Script;
use super::{
    Feed, Output, Stream, Traced,
    app::{App, Source},
    keys,
    screen::{self, Screen},
};

/// Types `keys`. Arrows stand for themselves, and `⇤` and `⇥` for Home and End.
fn press(screen: &mut impl Screen, keys: &str) {
    screen.refresh(Duration::ZERO).unwrap();
    for key in keys.chars() {
        let code = match key {
            '\n' => KeyCode::Enter,
            '\t' => KeyCode::Tab,
            '\x1b' => KeyCode::Esc,
            '←' => KeyCode::Left,
            '→' => KeyCode::Right,
            '⇤' => KeyCode::Home,
            '⇥' => KeyCode::End,
            key => KeyCode::Char(key),
        };
        let action = keys::action(&Event::Key(code.into()), screen.is_typing());
        let _ = action.map(|action| screen.act(action));
        screen.refresh(Duration::ZERO).unwrap();
    }
}

fn paint(screen: &mut impl Screen, width: u16, height: u16) -> Buffer {
    let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
    screen::paint(screen, &mut buffer);
    buffer
}

fn text(buffer: &Buffer) -> String {
    let line = |row: Rect| row.positions().map(|place| buffer[place].symbol()).collect::<String>();
    buffer.area.rows().map(|row| line(row).trim_end().to_owned() + "\n").collect()
}

/// The screen at 80 by 24, after `keys`.
fn after(screen: &mut impl Screen, keys: &str) -> String {
    press(screen, keys);
    text(&paint(screen, 80, 24))
}

/// A live target whose run the test moves along.
#[derive(Clone)]
struct Puppet {
    run: Rc<RefCell<Run>>,
    output: Output,
}

impl Puppet {
    fn new() -> Self {
        Self {
            run: Rc::new(RefCell::new(Script::new("a", "").run_until(1))),
            output: Output::default(),
        }
    }

    /// Plays the part of `script` that is new, with a refresh at each tick.
    fn perform(&self, script: &Script, app: &mut App) {
        let done = usize::try_from(self.run.borrow().records()).unwrap();
        for record in &script.records[1 + done..] {
            self.run.borrow_mut().fold(record.clone()).unwrap();
            if matches!(record, Record::Tick(_)) {
                app.refresh(Duration::ZERO).unwrap();
            }
        }
    }
}

impl Feed for Puppet {
    fn poll(&mut self) -> Result<Text> {
        Ok("watching".into())
    }

    fn read(&self, visit: &mut dyn FnMut(&Run)) {
        visit(&self.run.borrow());
    }

    fn can_steer(&self) -> bool {
        true
    }

    fn trace(&mut self, row: &Row) -> Result<Box<dyn Stream>> {
        let event = |caller: &str| Traced {
            line: format!("{} {} = 0", row.role, row.name).into(),
            stack: [&format!("security_{}", row.name), caller, "do_syscall_64"]
                .map(Text::from)
                .into(),
        };
        Ok(Box::new(["do_open_execat", "do_filp_open", "do_filp_open"].map(event).into_iter()))
    }

    fn output(&self) -> Option<&Output> {
        Some(&self.output)
    }
}

impl Stream for std::array::IntoIter<Traced, 3> {
    fn drain(&mut self) -> Vec<Traced> {
        self.collect()
    }

    fn lost(&self) -> u64 {
        2
    }
}

/// Runs `test` on a live screen that has watched the sample microVM so far.
fn live(test: impl FnOnce(&mut App, &Puppet, Script)) {
    let (puppet, script) = (Puppet::new(), Script::microvm("a", "1.16.1"));
    let mut feed = puppet.clone();
    let mut app = App::new(Source::Live(&mut feed));
    puppet.perform(&script, &mut app);
    test(&mut app, &puppet, script);
}

fn replaying(scripts: &[Script]) -> App<'static> {
    App::new(Source::Replay(sample::replay(scripts)))
}
