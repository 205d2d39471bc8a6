//! What every view is given, and what it gives back.

use observatory_core::model::{Millis, Phase, Role, Text};
use strum::VariantArray;

use crate::tui::{
    item::{Item, ItemId},
    pane::Pane,
    sheet::Sheet,
};

/// What a view shows: a few fixed summaries, above the list that has the cursor.
pub(crate) struct Panels {
    pub summaries: Vec<Sheet<()>>,
    pub list: Sheet<Subject>,
}

impl From<Sheet<Subject>> for Panels {
    fn from(list: Sheet<Subject>) -> Self {
        Self { summaries: Vec::new(), list }
    }
}

/// What an entry is about, and so what Enter opens.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Subject {
    Item(ItemId),
    /// A role, and a syscall that its filters allow or refuse.
    Allowance(Role, Text),
    Primitive(Text),
    /// A thread id may be reused, so its time of birth goes with it.
    Thread(u32, Millis),
    /// An index into the run's refusals.
    Refusal(usize),
    /// Nothing more than this text, which the table may have had to cut.
    Words(String),
}

/// Which part of a run the user has asked to see.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lens {
    pub phase: Option<Phase>,
    pub only_new: bool,
    /// Whether to list the runtime's own threads one by one.
    pub unfolded: bool,
}

impl Lens {
    pub(crate) fn next_phase(&mut self) {
        self.phase = Phase::VARIANTS.iter().copied().find(|&phase| Some(phase) > self.phase);
    }

    pub(super) fn items(self, pane: &Pane) -> impl Iterator<Item = Item<'_>> {
        pane.items(self.phase).filter(move |item| !self.only_new || item.novelty.is_some())
    }

    pub(super) fn title(self, name: &str) -> String {
        match self.phase {
            Some(phase) => format!("{name} · {phase} only"),
            None => name.to_owned(),
        }
    }
}
