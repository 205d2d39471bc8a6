//! The numbered views. Each turns a pane into sheets, and knows nothing of keys or of the terminal.

mod ceiling;
pub mod cells;
mod counts;
mod events;
mod gaps;
mod overview;
mod primitives;
mod tree;

use observatory_core::model::{Millis, Phase, Role, text::Text};
use strum::VariantArray;

use super::{
    item::{Item, ItemId},
    pane::Pane,
    sheet::Sheet,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, VariantArray)]
pub enum View {
    #[default]
    Overview,
    Syscalls,
    Hooks,
    Ceiling,
    Primitives,
    Tree,
    Events,
    Gaps,
}

impl View {
    pub fn numbered(number: u32) -> Option<Self> {
        Self::VARIANTS.get(usize::try_from(number.checked_sub(1)?).ok()?).copied()
    }

    pub fn panels(self, pane: &Pane, lens: Lens) -> Panels {
        match self {
            Self::Overview => overview::panels(pane, lens),
            Self::Syscalls => counts::syscalls(pane, lens).into(),
            Self::Hooks => counts::other_surfaces(pane, lens).into(),
            Self::Ceiling => ceiling::panels(pane),
            Self::Primitives => primitives::sheet(pane).into(),
            Self::Tree => tree::sheet(pane).into(),
            Self::Events => events::sheet(pane).into(),
            Self::Gaps => gaps::panels(pane),
        }
    }
}

/// What a view shows: a few fixed summaries, above the list that has the cursor.
pub struct Panels {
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
pub enum Subject {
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

/// Which part of the counts the user has asked to see.
#[derive(Clone, Copy, Default)]
pub struct Lens {
    pub phase: Option<Phase>,
    pub only_new: bool,
}

impl Lens {
    pub fn next_phase(&mut self) {
        self.phase = Phase::VARIANTS.iter().copied().find(|&phase| Some(phase) > self.phase);
    }

    fn items(self, pane: &Pane) -> impl Iterator<Item = Item<'_>> {
        pane.items(self.phase).filter(move |item| !self.only_new || item.novelty.is_some())
    }

    fn title(self, name: &str) -> String {
        match self.phase {
            Some(phase) => format!("{name} · {phase} only"),
            None => name.to_owned(),
        }
    }
}
