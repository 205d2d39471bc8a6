//! The numbered views. Each turns a pane into sheets, and knows nothing of keys or of the terminal.

mod ceiling;
pub(crate) mod cells;
mod counts;
mod events;
mod gaps;
mod overview;
mod panels;
mod primitives;
mod rank;
mod sandbox;
mod tree;

use strum::VariantArray;

pub(crate) use self::{
    panels::{Lens, Panels, Subject},
    sandbox::busiest_in,
};
use super::pane::Pane;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, strum::Display, VariantArray)]
pub(crate) enum View {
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
    pub(crate) fn numbered(number: u32) -> Option<Self> {
        Self::VARIANTS.get(usize::try_from(number.checked_sub(1)?).ok()?).copied()
    }

    pub(crate) fn panels(self, pane: &Pane, lens: Lens) -> Panels {
        match self {
            Self::Overview => overview::panels(pane, lens),
            Self::Syscalls => counts::syscalls(pane, lens).into(),
            Self::Hooks => counts::other_surfaces(pane, lens).into(),
            Self::Ceiling => ceiling::panels(pane, lens),
            Self::Primitives => primitives::sheet(pane).into(),
            Self::Tree => tree::sheet(pane, lens).into(),
            Self::Events => events::sheet(pane, lens).into(),
            Self::Gaps => gaps::panels(pane),
        }
    }
}
