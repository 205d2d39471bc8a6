//! What the function tracer can lose.

use observatory_core::model::{Gap, GapKind, Surface};

/// A way to lose something. None touches another surface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    Overflow,
    UnknownTask,
    Untraced,
    Late,
    UnknownFunction,
    Pooled,
}

impl Loss {
    pub(crate) fn gap(self) -> Gap {
        use GapKind::{LateAttach, LostAttribution, LostCounts};
        let (kind, why) = match self {
            Self::Overflow => (LostCounts, "functions were entered faster than they could be read"),
            Self::UnknownTask => (LostCounts, "some traced functions matched no watched task"),
            Self::Untraced => (LostCounts, "the function tracer never followed some tasks"),
            Self::Late => (LateAttach, "some tasks ran before the function tracer followed them"),
            Self::UnknownFunction => {
                (LostCounts, "some traced functions were not in /proc/kallsyms")
            }
            Self::Pooled => (LostAttribution, "there were too many rows to keep every role apart"),
        };
        Gap { surface: Some(Surface::Kfunc), ..Gap::new(kind, why) }
    }
}
