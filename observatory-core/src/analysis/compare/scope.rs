//! What the user asked to have compared.

use crate::{
    analysis::{
        coverage::BlindSpot,
        item::{Item, Kind},
    },
    model::{Pattern, Phase, Role, Surface},
};

/// An empty list leaves nothing out. A list says nothing of items that lack its field: a role's
/// filters belong to no phase, so they are compared whatever `phases` holds.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Uses, allowed calls, privileges, primitives or leaks.
    pub kinds: Vec<Kind>,
    /// The roles whose items are compared.
    pub roles: Vec<Pattern>,
    /// The phases whose uses are compared.
    pub phases: Vec<Phase>,
    /// The surfaces whose uses are compared.
    pub surfaces: Vec<Surface>,
    /// Count the rare calls of a runtime like any others.
    pub strict: bool,
}

impl Scope {
    pub(super) fn admits(&self, item: &Item) -> bool {
        self.meets(item.kind, item.role.as_ref(), item.phase, item.surface)
    }

    pub(super) fn overlaps(&self, spot: &BlindSpot) -> bool {
        self.meets(spot.kind, spot.role.as_ref(), spot.phase, spot.surface)
    }

    fn meets(
        &self,
        kind: Kind,
        role: Option<&Role>,
        phase: Option<Phase>,
        surface: Option<Surface>,
    ) -> bool {
        fn within<T: PartialEq>(wanted: &[T], value: Option<T>) -> bool {
            wanted.is_empty() || value.is_none_or(|value| wanted.contains(&value))
        }
        let is_wanted = |role: &Role| self.roles.iter().any(|pattern| pattern.matches(role));
        let stands_for = |other| kind == Kind::Role && self.kinds.contains(&other);
        (within(&self.kinds, Some(kind)) || stands_for(Kind::Allow) || stands_for(Kind::Privilege))
            && within(&self.phases, phase)
            && within(&self.surfaces, surface)
            && (self.roles.is_empty() || role.is_none_or(is_wanted))
    }
}
