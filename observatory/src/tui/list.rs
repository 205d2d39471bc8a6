//! What the user has done to a sheet: a filter, an order and a cursor.

use ratatui::{buffer::Buffer, layout::Rect};

use super::{
    keys::{Action, Edit, Motion, Seek},
    sheet::{Content, Sheet},
    table::{self, Window},
};

const MAX_FILTER_BYTES: usize = 200;

/// Words that an entry must hold, in any case; one that starts with `!` it must not hold.
#[derive(Default)]
pub(crate) struct Filter {
    pub text: String,
    pub typing: bool,
}

impl Filter {
    pub(crate) fn edit(&mut self, edit: Edit) {
        match edit {
            Edit::Begin => *self = Self { text: String::new(), typing: true },
            Edit::Insert(c) if self.text.len() < MAX_FILTER_BYTES => self.text.push(c),
            Edit::Insert(_) => {}
            Edit::Erase => drop(self.text.pop()),
            Edit::Accept => self.typing = false,
            Edit::Cancel => *self = Self::default(),
        }
    }

    /// Drops the entries that do not match, and says so in the title.
    pub(crate) fn apply<S>(&self, sheet: &mut Sheet<S>) {
        let text = self.text.to_lowercase();
        let words: Vec<&str> = text.split_whitespace().filter(|&word| word != "!").collect();
        let before = sheet.entries.len();
        if words.is_empty() || before == 0 {
            return;
        }
        sheet.entries.retain(|entry| {
            let cells = entry.cells.iter().zip(&sheet.columns);
            let searched = cells.filter(|(_, column)| column.content != Content::Number);
            let line = searched.fold(String::new(), |line, (cell, _)| line + " " + &cell.text);
            let line = line.to_lowercase();
            words.iter().all(|word| match word.strip_prefix('!') {
                Some(unwanted) => !line.contains(unwanted),
                None => line.contains(word),
            })
        });
        sheet.title += &format!(" · /{} matches {} of {before}", self.text, sheet.entries.len());
        sheet.when_empty = "nothing matches the filter; Esc clears it".into();
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Order {
    /// `None` is the view's own order.
    column: Option<usize>,
    reversed: bool,
}

impl Order {
    /// Moves on to the next column, and from the last back to the view's own order.
    pub(crate) fn advance<S>(&mut self, sheet: &Sheet<S>) {
        let sortable = |&index: &usize| {
            let column = sheet.columns[index];
            !column.title.is_empty() && column.content != Content::Graph && sheet.has_content(index)
        };
        let next = self.column.map_or(0, |column| column + 1);
        *self = Self { column: (next..sheet.columns.len()).find(sortable), reversed: false };
    }

    pub(crate) fn reverse(&mut self) {
        self.reversed = !self.reversed;
    }

    pub(crate) fn apply<S>(self, sheet: &mut Sheet<S>) {
        if let Some(column) = self.column {
            sheet.sort_by_column(column);
        }
        if self.reversed {
            sheet.entries.reverse();
        }
    }
}

/// The selected entry. Once moved, it stays on its subject while the entries change places.
pub(crate) struct Cursor<S> {
    index: usize,
    offset: usize,
    held: Option<S>,
    page: u16,
}

impl<S> Default for Cursor<S> {
    fn default() -> Self {
        Self { index: 0, offset: 0, held: None, page: 1 }
    }
}

impl<S: Clone + PartialEq> Cursor<S> {
    pub(crate) fn selected<'a>(&mut self, sheet: &'a Sheet<S>) -> Option<&'a S> {
        let subject = |index: usize| sheet.entries.get(index).map(|entry| &entry.subject);
        if let Some(held) = &self.held
            && subject(self.index) != Some(held)
            && let Some(moved) = sheet.entries.iter().position(|entry| entry.subject == *held)
        {
            self.index = moved;
        }
        self.index = self.index.min(sheet.entries.len().saturating_sub(1));
        subject(self.index)
    }

    pub(crate) fn travel(&mut self, motion: Motion, sheet: &Sheet<S>) {
        self.selected(sheet);
        self.index = motion.apply(self.index, sheet.entries.len().saturating_sub(1), self.page);
        // On the first row it follows no entry, so that new entries come into view.
        let entry = sheet.entries.get(self.index).filter(|_| self.index > 0);
        self.held = entry.map(|entry| entry.subject.clone());
    }

    pub(crate) fn draw(
        &mut self,
        sheet: &Sheet<S>,
        order: Order,
        focused: bool,
        area: Rect,
        buffer: &mut Buffer,
    ) {
        self.selected(sheet);
        self.page = table::capacity(sheet, area.height).max(1);
        let page = usize::from(self.page);
        self.offset = (self.offset.min(sheet.entries.len().saturating_sub(page)))
            .clamp((self.index + 1).saturating_sub(page), self.index);
        let arrow = if order.reversed { '▲' } else { '▼' };
        let window = Window {
            offset: self.offset,
            selected: focused.then_some(self.index),
            sorted: order.column.map(|column| (column, arrow)),
        };
        table::draw(sheet, window, area, buffer);
    }
}

/// All three together, for a screen that has only one list.
pub(crate) struct List<S> {
    pub filter: Filter,
    order: Order,
    cursor: Cursor<S>,
}

impl<S> Default for List<S> {
    fn default() -> Self {
        Self { filter: Filter::default(), order: Order::default(), cursor: Cursor::default() }
    }
}

impl<S: Clone + PartialEq> List<S> {
    /// Moves, filters or sorts; any other action is not for a list.
    pub(crate) fn act(&mut self, action: Action, sheet: Sheet<S>) {
        let sheet = self.arrange(sheet);
        match action {
            Action::Move(motion) => return self.cursor.travel(motion, &sheet),
            Action::Seek(Seek::Start) => return self.cursor.travel(Motion::First, &sheet),
            Action::Seek(Seek::End) => return self.cursor.travel(Motion::Last, &sheet),
            Action::Filter(Edit::Accept) => return self.filter.edit(Edit::Accept),
            Action::Filter(edit) => self.filter.edit(edit),
            Action::Back => self.filter.edit(Edit::Cancel),
            Action::NextSort => self.order.advance(&sheet),
            Action::ReverseSort => self.order.reverse(),
            _ => return,
        }
        self.cursor = Cursor::default();
    }

    pub(crate) fn selected(&mut self, sheet: Sheet<S>) -> Option<S> {
        let sheet = self.arrange(sheet);
        self.cursor.selected(&sheet).cloned()
    }

    pub(crate) fn draw(&mut self, sheet: Sheet<S>, area: Rect, buffer: &mut Buffer) {
        let sheet = self.arrange(sheet);
        self.cursor.draw(&sheet, self.order, true, area, buffer);
    }

    fn arrange(&self, mut sheet: Sheet<S>) -> Sheet<S> {
        self.filter.apply(&mut sheet);
        self.order.apply(&mut sheet);
        sheet
    }
}
