//! Where each row of a run stands once some of the rows are left out.

use std::ops::Range;

use crate::files::recording::{RowId, Tick};

/// The ids of the rows that are kept, in order. A row's position among them is its new id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Numbering {
    earlier: Vec<RowId>,
    /// The ids since the last row that was left out.
    recent: Range<u32>,
}

impl Numbering {
    /// The run defined its next row, which is kept.
    pub(super) fn keep_next(&mut self) {
        self.recent.end = self.recent.end.saturating_add(1);
    }

    /// The run defined its next row, which is left out.
    pub(super) fn skip_next(&mut self) {
        self.earlier.extend(self.recent.clone().map(RowId));
        self.keep_next();
        self.recent.start = self.recent.end;
    }

    /// Leaves out the rows at whose positions `kept` is false.
    pub(super) fn retain(&mut self, kept: &[bool]) {
        let ids = self.earlier.iter().copied().chain(self.recent.clone().map(RowId));
        self.earlier = ids.zip(kept).filter(|(_, kept)| **kept).map(|(id, _)| id).collect();
        self.recent.start = self.recent.end;
    }

    /// The id that the next row will have.
    pub fn next_id(&self) -> RowId {
        RowId(self.recent.end)
    }

    /// How many rows were left out. While it stays the same, so does every position.
    pub fn left_out(&self) -> usize {
        self.recent.start as usize - self.earlier.len()
    }

    /// How many of the rows before this one are kept.
    pub fn kept_before(&self, id: RowId) -> usize {
        self.search(id).unwrap_or_else(|position| position)
    }

    /// `None` for a row that was left out. Rows that are yet to be defined count as kept.
    pub fn position(&self, id: RowId) -> Option<usize> {
        self.search(id).ok()
    }

    fn search(&self, id: RowId) -> Result<usize, usize> {
        match id.0.checked_sub(self.recent.start) {
            Some(offset) => Ok(self.earlier.len() + offset as usize),
            None => self.earlier.binary_search(&id),
        }
    }

    /// Gives a tick the new ids, and takes the rows that were left out from it.
    pub fn renumber(&self, tick: &mut Tick) {
        tick.renumber(|id| Some(RowId(self.position(id)?.try_into().ok()?)));
    }
}
