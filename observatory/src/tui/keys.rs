//! What each key means. Nothing here touches a terminal or any state.

use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers, MouseEventKind};

const WHEEL_LINES: isize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Quit,
    Redraw,
    Help,
    Open,
    Back,
    Move(Motion),
    Filter(Edit),
    NextSort,
    ReverseSort,
    /// The view with this number on its tab.
    View(u32),
    NextPane,
    PreviousPane,
    Zoom,
    NextPhase,
    OnlyNew,
    Mark,
    Unmark,
    ShowAll,
    Pause,
    Seek(Seek),
    Faster,
    Slower,
    Record,
    Trace,
    Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Motion {
    Lines(isize),
    Pages(isize),
    First,
    Last,
}

impl Motion {
    /// Where it leads from `from`, among positions `0..=last`.
    pub(crate) fn apply(self, from: usize, last: usize, page: u16) -> usize {
        match self {
            Self::Lines(lines) => from.saturating_add_signed(lines),
            Self::Pages(pages) => from.saturating_add_signed(pages * page.max(1) as isize),
            Self::First => 0,
            Self::Last => last,
        }
        .min(last)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Edit {
    Begin,
    Insert(char),
    Erase,
    Accept,
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Seek {
    Back,
    Forward,
    Start,
    End,
}

/// While the user is `typing` a filter, letters are text and not commands.
pub(crate) fn action(event: &Event, typing: bool) -> Option<Action> {
    match event {
        Event::Key(key) if key.modifiers.contains(KeyModifiers::CONTROL) => control(key.code),
        Event::Key(KeyEvent { code, .. }) if typing => {
            edit(*code).map(Action::Filter).or_else(|| motion(*code).map(Action::Move))
        }
        Event::Key(KeyEvent { code, .. }) => {
            motion(*code).map(Action::Move).or_else(|| command(*code))
        }
        Event::Mouse(mouse) => match mouse.kind {
            MouseEventKind::ScrollUp => Some(Action::Move(Motion::Lines(-WHEEL_LINES))),
            MouseEventKind::ScrollDown => Some(Action::Move(Motion::Lines(WHEEL_LINES))),
            _ => None,
        },
        Event::Resize(..) => Some(Action::Redraw),
        _ => None,
    }
}

fn control(code: KeyCode) -> Option<Action> {
    match code {
        KeyCode::Char('c') => Some(Action::Quit),
        KeyCode::Char('l') => Some(Action::Redraw),
        KeyCode::Char('h') => Some(Action::Filter(Edit::Erase)),
        _ => None,
    }
}

fn edit(code: KeyCode) -> Option<Edit> {
    match code {
        KeyCode::Char(c) if !c.is_control() => Some(Edit::Insert(c)),
        KeyCode::Backspace => Some(Edit::Erase),
        KeyCode::Enter => Some(Edit::Accept),
        KeyCode::Esc => Some(Edit::Cancel),
        _ => None,
    }
}

fn motion(code: KeyCode) -> Option<Motion> {
    Some(match code {
        KeyCode::Up | KeyCode::Char('k') => Motion::Lines(-1),
        KeyCode::Down | KeyCode::Char('j') => Motion::Lines(1),
        KeyCode::PageUp => Motion::Pages(-1),
        KeyCode::PageDown => Motion::Pages(1),
        KeyCode::Char('g') => Motion::First,
        KeyCode::Char('G') => Motion::Last,
        _ => return None,
    })
}

fn command(code: KeyCode) -> Option<Action> {
    Some(match code {
        KeyCode::Char('q') => Action::Quit,
        KeyCode::Char('?' | 'h') | KeyCode::F(1) => Action::Help,
        KeyCode::Enter => Action::Open,
        KeyCode::Esc | KeyCode::Backspace => Action::Back,
        KeyCode::Char('/') => Action::Filter(Edit::Begin),
        KeyCode::Char('s') => Action::NextSort,
        KeyCode::Char('S') => Action::ReverseSort,
        KeyCode::Tab => Action::NextPane,
        KeyCode::BackTab => Action::PreviousPane,
        KeyCode::Char('z') => Action::Zoom,
        KeyCode::Char('p') => Action::NextPhase,
        KeyCode::Char('n') => Action::OnlyNew,
        KeyCode::Char('m') => Action::Mark,
        KeyCode::Char('M') => Action::Unmark,
        KeyCode::Char('a') => Action::ShowAll,
        KeyCode::Char(' ') => Action::Pause,
        KeyCode::Left => Action::Seek(Seek::Back),
        KeyCode::Right => Action::Seek(Seek::Forward),
        KeyCode::Home => Action::Seek(Seek::Start),
        KeyCode::End => Action::Seek(Seek::End),
        KeyCode::Char('+' | '=') => Action::Faster,
        KeyCode::Char('-') => Action::Slower,
        KeyCode::Char('r') => Action::Record,
        KeyCode::Char('t') => Action::Trace,
        KeyCode::Char('o') => Action::Output,
        KeyCode::Char(digit) => Action::View(digit.to_digit(10)?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(code: KeyCode) -> Event {
        Event::Key(code.into())
    }

    #[test]
    fn letters_are_text_only_while_typing() {
        assert_eq!(action(&key(KeyCode::Char('q')), false), Some(Action::Quit));
        assert_eq!(action(&key(KeyCode::Char('2')), false), Some(Action::View(2)));
        for c in ['q', '2', 'j', ' '] {
            assert_eq!(action(&key(KeyCode::Char(c)), true), Some(Action::Filter(Edit::Insert(c))));
        }
        assert_eq!(action(&key(KeyCode::Down), true), Some(Action::Move(Motion::Lines(1))));
    }

    #[test]
    fn ctrl_c_always_quits() {
        let event = Event::Key(KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL));
        assert_eq!([true, false].map(|typing| action(&event, typing)), [Some(Action::Quit); 2]);
    }

    #[test]
    fn motion_stops_at_both_ends() {
        assert_eq!(Motion::Pages(-1).apply(3, 20, 10), 0);
        assert_eq!(Motion::Pages(1).apply(3, 20, 10), 13);
        assert_eq!(Motion::Pages(1).apply(13, 20, 10), 20);
    }
}
